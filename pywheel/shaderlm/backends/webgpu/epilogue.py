"""WGSL for a branch's elementwise tree. Everything here works on a pair of columns at a time."""

from dataclasses import dataclass

from shaderlm.backends.webgpu.context import Context
from shaderlm.backends.webgpu.device import UNIFORM_BYTES
from shaderlm.backends.webgpu.launch import LaunchBuilder, ceil_div
from shaderlm.graph import ops
from shaderlm.graph.cache_layout import head_words
from shaderlm.graph.fusion import Branch
from shaderlm.graph.memory import row_stride


@dataclass(frozen=True)
class Turn:
    head_pairs: int
    split_pairs: int  # this many pairs take their columns from the two halves of the rotated range
    table: int  # where its angles start in a token's row of angles, which has `table_width` pairs
    table_width: int


@dataclass(frozen=True)
class Epilogue:
    """Parameters of `epilogue.wgsl`."""

    width: int
    sources: int
    value: str  # in terms of `token`, `columns` and each source's pair: `s0`, `s1`
    turn: Turn | None
    target: str
    stride: int  # of a row of the target, or of a slot if that is the cache
    cache_offset: int | None


def bind_target(builder: LaunchBuilder, branch: Branch, context: Context) -> str:
    root = branch.root
    if isinstance(root.op, ops.Store):
        return builder.bind_once("cache", context.caches[root.op.cache], "write", "u32")
    return builder.bind_once("value", context.values[root], "write", "f32")


def bind_value(builder: LaunchBuilder, node: ops.Node, context: Context) -> str:
    return builder.bind_once("value", context.values[node], "read", "f32")


def lower_epilogue(builder: LaunchBuilder, branch: Branch, context: Context) -> Epilogue:
    """Bind the targets of all of a kernel's branches before this, so that an operand can share a target's binding."""
    root = branch.root
    stride, cache_offset = row_stride(root.width), None
    if isinstance(root.op, ops.Store):
        part_words = root.op.cache.heads * head_words(root.op.cache, "f16")
        stride, cache_offset = 2 * part_words, part_words * (root.op.part == "values")
    turn = None
    if branch.rope:
        builder.bind("angles", context.step, "read", "vec2f")
        rotary, tables = branch.rope.rotary, list(context.weights.angles)
        sizes = [table.head_size // 2 for table in tables]
        split_pairs = rotary.rotated // 2 * rotary.split_halves
        turn = Turn(rotary.head_size // 2, split_pairs, sum(sizes[: tables.index(rotary)]), sum(sizes))
    value = _expression(builder, branch, root, context)
    target = bind_target(builder, branch, context)
    return Epilogue(root.width, len(branch.sources), value, turn, target, stride, cache_offset)


def _expression(builder: LaunchBuilder, branch: Branch, node: ops.Node, context: Context) -> str:
    op = node.op
    if node in branch.sources:
        return f"s{branch.sources.index(node)}"
    if isinstance(op, ops.Vector):
        buffer = context.weights.vectors[op.tensor]
        if buffer.size <= UNIFORM_BYTES:  # storage bindings are scarcer
            name = builder.bind_once("vector", buffer, "uniform", f"array<vec4f, {ceil_div(node.width, 4)}>")
        else:
            name = builder.bind_once("vector", buffer, "read", "vec4f")
        at = [f"(columns.{axis} % {node.width}u)" for axis in "xy"]
        return f"vec2f({', '.join(f'{name}[{column} / 4u][{column} % 4u]' for column in at)})"
    if node not in branch.inlined:
        name, row = bind_value(builder, node, context), f"token * {row_stride(node.width)}u"
        return f"vec2f({name}[{row} + columns.x], {name}[{row} + columns.y])"
    operands = [_expression(builder, branch, source, context) for source in node.inputs]
    match op:
        case ops.Add():
            return f"({' + '.join(operands)})"
        case ops.Multiply():
            return f"({' * '.join(operands)})"
        case ops.Scale():
            return f"({operands[0]} * {op.factor!r})"
        case ops.Activation():
            return f"activate_{op.kind}({operands[0]})"
        case _:  # a rotation and a store come last, and the template applies them
            return operands[0]
