"""Turn whatever a user calls a model into an opened one."""

import os
from collections.abc import Sequence

from shaderlm.progress import OnProgress, ignore_progress
from shaderlm.weights.gguf_reader import open_gguf, part_names
from shaderlm.weights.model_file import ModelFile
from shaderlm.weights.source import ByteSource, FileSource


async def open_model(
    model: str | os.PathLike[str] | Sequence[ByteSource],
    *,
    quantize: str = "q8_0",
    on_progress: OnProgress = ignore_progress,
) -> ModelFile:
    if isinstance(model, str | os.PathLike):
        model = [FileSource(name) for name in part_names(os.fspath(model))]
    return await open_gguf(model)
