"""From an adapter and a graph to a back end that is ready for its first step."""

from shaderlm.backends.webgpu.backend import WebGpuBackend
from shaderlm.backends.webgpu.device import Adapter
from shaderlm.backends.webgpu.pace import Pace
from shaderlm.backends.webgpu.shapes import baseline_shapes
from shaderlm.backends.webgpu.weights import upload_weights
from shaderlm.graph.builder import Graph
from shaderlm.graph.cache_layout import CacheType
from shaderlm.progress import OnProgress


async def load_webgpu(
    adapter: Adapter, graph: Graph, cache_type: CacheType, step_tokens: int | None, on_progress: OnProgress
) -> WebGpuBackend:
    gpu = await adapter.open(adapter.report)
    weights = await upload_weights(gpu, graph, on_progress)
    pace = Pace(graph, {"decode": 3e-10, "few": 2e-10, "prefill": 2e-10}, 0.0, step_tokens)
    return WebGpuBackend(gpu, graph, weights, baseline_shapes(gpu.report.software), cache_type, pace)
