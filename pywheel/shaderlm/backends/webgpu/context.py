"""What the lowering of one list of kernels needs to know."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from shaderlm.backends.webgpu.device import OFFSET_ALIGNMENT, Buffer, Device
from shaderlm.backends.webgpu.launch import LaunchBuilder
from shaderlm.backends.webgpu.shapes import Shapes
from shaderlm.backends.webgpu.weights import Weights
from shaderlm.graph.caches import CacheType
from shaderlm.graph.ops import Node
from shaderlm.graph.rotary import Rotary

MAX_WINDOWS = 4096


@dataclass(frozen=True)
class Context:
    rows: int  # the bucket: a step has this many rows at most
    row_count: str  # WGSL for how many it really has
    shapes: Shapes
    weights: Weights
    values: dict[Node, Buffer]
    buffers: Mapping[object, Buffer]  # the caches, and the programs' own by name
    splits: int = 1  # of attention's keys
    cache_type: CacheType = "f16"
    rotaries: tuple[Rotary, ...] = ()  # in the order of the step's angles

    def builder(self, *, reads_tokens: bool = False) -> LaunchBuilder:
        builder = LaunchBuilder()
        builder.bind("step", self.buffers["step"], "uniform", "Step")
        if reads_tokens:
            self.bind_words(builder)
        return builder

    def bind_words(self, builder: LaunchBuilder) -> None:
        builder.bind("words", self.buffers["step"], "read", "u32")


async def allocate_numbers(device: Device) -> Buffer:
    """Holds 0, 1, 2... at the offsets that can be bound."""
    buffer = await device.allocate(MAX_WINDOWS * OFFSET_ALIGNMENT)
    device.write(buffer, 0, np.arange(MAX_WINDOWS, dtype=np.uint32).repeat(OFFSET_ALIGNMENT // 4))
    return buffer
