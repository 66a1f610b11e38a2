"""What the lowering of one list of kernels needs to know."""

from dataclasses import dataclass

import numpy as np

from shaderlm.backends.webgpu.device import OFFSET_ALIGNMENT, Buffer, Device
from shaderlm.backends.webgpu.launch import LaunchBuilder
from shaderlm.backends.webgpu.shapes import Shapes
from shaderlm.backends.webgpu.weights import Weights
from shaderlm.graph.cache_layout import CacheType
from shaderlm.graph.ops import KeyValueCache, Node
from shaderlm.graph.step import MAX_STEP_TOKENS


@dataclass(frozen=True)
class Context:
    rows: int  # the bucket: a step has this many rows at most
    row_count: str  # WGSL for how many it really has
    splits: int  # of attention's keys
    shapes: Shapes
    weights: Weights
    values: dict[Node, Buffer]
    caches: dict[KeyValueCache, Buffer]
    cache_type: CacheType
    step: Buffer
    cells: Buffer
    numbers: Buffer  # holds 0, 1, 2... at the offsets that can be bound
    partials: Buffer  # attention's results for each split

    def builder(self) -> LaunchBuilder:
        builder = LaunchBuilder()
        builder.bind("step", self.step, "uniform", "Step")
        return builder


async def allocate_numbers(device: Device) -> Buffer:
    buffer = await device.allocate(MAX_STEP_TOKENS * OFFSET_ALIGNMENT)
    device.write(buffer, 0, np.arange(MAX_STEP_TOKENS, dtype=np.uint32).repeat(OFFSET_ALIGNMENT // 4))
    return buffer
