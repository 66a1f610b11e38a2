"""What the lowering of one list of kernels needs to know."""

from dataclasses import dataclass

from shaderlm.backends.webgpu.device import Buffer
from shaderlm.backends.webgpu.launch import LaunchBuilder
from shaderlm.backends.webgpu.shapes import Shapes
from shaderlm.backends.webgpu.weights import Weights
from shaderlm.graph.cache_layout import CacheType
from shaderlm.graph.ops import KeyValueCache, Node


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
    partials: Buffer  # attention's results for each split

    def builder(self) -> LaunchBuilder:
        builder = LaunchBuilder()
        builder.bind("step", self.step, "uniform", "Step")
        return builder
