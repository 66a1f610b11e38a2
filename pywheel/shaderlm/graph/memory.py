"""Gives each value a buffer, reusing those that are no longer read.

WebGPU forbids binding a buffer both read-only and writable in one dispatch. So a kernel's result shares a buffer with
one of its inputs only where each element is read and written by the same thread, through a single binding.
"""

from collections.abc import Sequence

from shaderlm.graph import ops
from shaderlm.graph.fusion import Group, Projection, Single, results_of
from shaderlm.graph.ops import Node


def row_stride(width: int) -> int:
    """Rows start on 16-byte boundaries."""
    return -(-width // 4) * 4


def plan_memory(groups: Sequence[Group], result: Node) -> dict[Node, int]:
    """A buffer number for each value that the groups write. `result` alone gets number 0."""
    last_read = {node: index for index, group in enumerate(groups) for node in group.reads}
    slots = {result: 0}
    widths = [result.width]
    free: list[int] = []
    for index, group in enumerate(groups):
        dying = [node for node in dict.fromkeys(group.reads) if last_read[node] == index and slots.get(node, 0)]
        for node in results_of(group):
            if node is result:
                continue
            if overwritten := next((old for old in dying if _can_overwrite(group, node, old)), None):
                dying.remove(overwritten)
                slots[node] = slots[overwritten]
            elif (slot := next((slot for slot in free if widths[slot] == node.width), None)) is not None:
                free.remove(slot)
                slots[node] = slot
            else:
                slots[node] = len(widths)
                widths.append(node.width)
        free += [slots[node] for node in dying]
    return slots


def _can_overwrite(group: Group, new: Node, old: Node) -> bool:
    if isinstance(group, Single) or new.width != old.width or len(group.branches) > 1 or group.branches[0].rope:
        return False
    if any(isinstance(node.op, ops.Gather) and old in node.inputs for node in group.branches[0].inlined):
        return False
    return not (isinstance(group, Projection) and old in (group.input, group.route))
