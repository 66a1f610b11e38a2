import pytest

from shaderlm.engine.footprint import memory_needed
from tests.engine.helpers import CACHE_TOKENS, STEP_TOKENS, start, tiny_model


@pytest.fixture(scope="session")
async def tiny():
    return await tiny_model()


@pytest.fixture(scope="package", params=["gpu", "cpu"])
async def shared_generator(request, tiny):
    """Kernels are slow to compile, so tests share this. Its cache and its steps are small."""
    budget = memory_needed(tiny, CACHE_TOKENS)
    async with start(tiny, request.param, gpu_memory=budget, prefill_step_size=STEP_TOKENS) as generator:
        yield generator


@pytest.fixture
async def generator(shared_generator):
    yield shared_generator
    await shared_generator.idle()
    stats = shared_generator.stats()
    assert (stats.running, stats.waiting, stats.pages_used, stats.device_restarts) == (0, 0, 0, 0)
