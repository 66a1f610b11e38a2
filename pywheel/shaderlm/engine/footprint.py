"""How much memory a model needs, and how large a cache fits beside it."""

import sys
from dataclasses import dataclass

from shaderlm.backends.webgpu.device import AdapterReport
from shaderlm.engine.options import EngineOptions
from shaderlm.engine.pages import pages_for
from shaderlm.errors import ModelError, OutOfMemoryError
from shaderlm.graph.builder import Graph
from shaderlm.graph.cache_layout import Q8_BLOCK, CacheType, page_bytes
from shaderlm.graph.step import PAGE_TOKENS
from shaderlm.models.families import Model, describe_model
from shaderlm.text.tokenizer import load_tokenizer
from shaderlm.weights.model_file import ModelFile

MIB = 1 << 20
SCRATCH_BYTES = 128 * MIB  # activations, logits and the step's inputs
# WebGPU does not say how much memory there is, so without a budget the cache stops growing here.
DEFAULT_CACHE_BYTES = (2048 if sys.platform == "emscripten" else 4096) * MIB
CONTEXTS_CACHED = 8  # nor does it grow past this many full contexts


@dataclass(frozen=True)
class CacheSize:
    context: int  # tokens
    pages: int


def check_runnable(file: ModelFile) -> None:
    describe_model(file)
    load_tokenizer(file.metadata, file.name)


def memory_needed(file: ModelFile, ctx_size: int) -> int:
    """Bytes of GPU memory for one conversation of this length, from the header alone."""
    graph = describe_model(file).graph
    return _weight_bytes(graph) + SCRATCH_BYTES + pages_for(ctx_size) * _page_bytes(graph, "f16")


def cpu_memory_needed(graph: Graph) -> int:
    return sum(tensor.rows * tensor.shape[-1] * 4 for tensor in graph.matrices) + SCRATCH_BYTES


def size_cache(name: str, model: Model, options: EngineOptions, adapter: AdapterReport | None) -> CacheSize:
    graph = model.graph
    if options.cache_type == "q8_0" and any(cache.head_size % Q8_BLOCK for cache in graph.caches):
        raise ModelError(f"{name}: a q8_0 cache needs a head size that is a multiple of {Q8_BLOCK}")
    page = _page_bytes(graph, options.cache_type)
    wanted = pages_for(options.ctx_size or model.trained_context)
    fixed = _weight_bytes(graph) + SCRATCH_BYTES
    if options.gpu_memory is not None:
        pages = (options.gpu_memory - fixed) // page
    else:
        pages = min(max(DEFAULT_CACHE_BYTES // page, wanted if options.ctx_size else 1), CONTEXTS_CACHED * wanted)
    needed = wanted if options.ctx_size else 1
    if pages < needed:
        raise OutOfMemoryError(
            f"{name}: the model and a context of {options.ctx_size or PAGE_TOKENS} tokens need "
            f"{-(-(fixed + needed * page) // MIB)} MiB, more than the memory budget of "
            f"{(options.gpu_memory or 0) // MIB} MiB"
        )
    addressable_pages = pages
    if adapter is not None:  # each layer's cache is one binding
        addressable_pages = adapter.binding_bytes // max(page_bytes(c, options.cache_type) for c in graph.caches)
    if addressable_pages < needed:
        raise OutOfMemoryError(
            f"{name}: this device can address a context of at most {addressable_pages * PAGE_TOKENS} tokens"
        )
    pages = min(pages, addressable_pages)
    return CacheSize(options.ctx_size or min(model.trained_context, pages * PAGE_TOKENS), pages)


def _weight_bytes(graph: Graph) -> int:
    return sum(tensor.nbytes for tensor in graph.matrices + graph.vectors)


def _page_bytes(graph: Graph, cache_type: CacheType) -> int:
    return sum(page_bytes(cache, cache_type) for cache in graph.caches)
