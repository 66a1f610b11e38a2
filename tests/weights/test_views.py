"""A view's bytes are those of the same slice in NumPy, wherever a read begins and ends."""

import gguf
import numpy as np
import pytest

from shaderlm.weights.formats import read_floats
from shaderlm.weights.model_file import TensorInfo
from shaderlm.weights.source import MemorySource
from shaderlm.weights.views import computed, half_of_columns, rows_of

VALUES = np.random.default_rng(0).standard_normal((2, 6, 64), np.float32)


def stored(kind):
    """The tensor ends its file, so a read past it fails."""
    data = gguf.quants.quantize(VALUES, gguf.GGMLQuantizationType[kind])
    tensor = TensorInfo("w", kind, VALUES.shape, data[0, 0].nbytes, MemorySource("m", bytes(7) + data.tobytes()), 7)
    return tensor, data


VIEWS = {
    "all rows": (lambda t: rows_of(t, 0, 6, 6), np.s_[:]),
    "first rows": (lambda t: rows_of(t, 0, 2, 6), np.s_[:, :2]),
    "last rows": (lambda t: rows_of(t, 2, 4, 6), np.s_[:, 2:]),
    "interleaved rows": (lambda t: rows_of(t, 1, 2, 3), np.s_[:, [1, 2, 4, 5]]),
    "left half": (lambda t: half_of_columns(t, 0), 0),
    "right half": (lambda t: half_of_columns(t, 1), 1),
}


@pytest.mark.parametrize("kind", ["F32", "Q4_0"])
@pytest.mark.parametrize("name", VIEWS)
async def test_any_span_of_a_view(kind, name):
    (tensor, data), (make, place) = stored(kind), VIEWS[name]
    values, data = (np.split(a, 2, axis=-1)[place] if isinstance(place, int) else a[place] for a in (VALUES, data))
    view, expected = make(tensor), data.tobytes()
    assert (view.shape, view.nbytes, view.source.size) == (values.shape, len(expected), len(expected))
    edges = sorted({*range(0, len(expected) + 1, view.row_bytes), 1, view.row_bytes + 5, len(expected) - 1})
    for start in edges:
        for stop in (edge for edge in edges if edge >= start):
            assert await view.source.read(start, stop - start) == expected[start:stop]


async def test_a_computed_matrix_reads_like_a_stored_one():
    async def compute():
        return VALUES[0].T * 2

    view = computed(stored("Q4_0")[0], (64, 6), compute)
    np.testing.assert_array_equal(await read_floats(view, 3, 9), 2 * VALUES[0].T[3:9])
