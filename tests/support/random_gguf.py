"""The random models as our importer writes them, and what the references made of them."""

import tempfile
from pathlib import Path

import numpy as np

from shaderlm.progress import ignore_progress
from shaderlm.weights.store import convert
from tests.support.random_models import FIXTURES, write_random_model

_SCRATCH = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)


async def random_gguf(family, quantize="none"):
    """The path of a file that is made once in a run."""
    path = Path(_SCRATCH.name, f"{family}-{quantize}.gguf")
    if not path.exists():
        files = list(write_random_model(path.with_suffix(""), family).iterdir())
        await convert(files, path, name="random", quantize=quantize, on_progress=ignore_progress)
    return path


def recording(family):
    """tests/fixtures/record_random_models.py names the arrays."""
    return dict(np.load(FIXTURES / f"{family}.npz"))
