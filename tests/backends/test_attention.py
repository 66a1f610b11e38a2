import pytest

from tests.support.kernels import FOR_CPUS, FOR_GPUS, attention_graph, ragged_steps, relative_error

both_shapes = pytest.mark.parametrize("shapes", [FOR_GPUS, FOR_CPUS], ids=["for GPUs", "for CPUs"])
HALF_PRECISION = 2e-3  # the back ends may round a key to neighbouring halves


@both_shapes
@pytest.mark.parametrize(
    "layer",
    [
        {"heads": 6, "cache_heads": 2, "head_size": 20},
        {"heads": 5, "cache_heads": 1, "head_size": 8, "window": 37, "head_norms": True},
    ],
    ids=["grouped", "window and head norms"],
)
async def test_ragged_prefill_and_split_decode_over_shuffled_pages(device, shapes, layer):
    steps = ragged_steps((3, 1), (100, 21, 2), (99, 1, 17), (81, 1), (1, 1, 1))
    assert await relative_error(device, attention_graph(**layer), steps, shapes) < HALF_PRECISION


@both_shapes
async def test_large_heads(device, shapes):
    steps = ragged_steps((70,), (1,))
    assert await relative_error(device, attention_graph(2, 1, 512), steps, shapes) < HALF_PRECISION


@both_shapes
async def test_a_quantized_cache(device, shapes):
    steps = ragged_steps((19, 5), (1, 1))
    assert await relative_error(device, attention_graph(2, 2, 96), steps, shapes, "q8_0") < 1e-2
