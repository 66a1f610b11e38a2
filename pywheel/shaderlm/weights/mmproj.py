"""The file that holds a model's encoders for pictures and sound, and which model it belongs to."""

from collections.abc import Mapping
from typing import Any

from shaderlm.weights.model_file import ModelFile

ARCHITECTURE = "clip"  # what llama.cpp calls every such file
# The kinds of encoder that run, and the language models that each can feed.
PROJECTORS = {
    "gemma3": ("gemma3",),
    "gemma4a": ("gemma4",),
    "gemma4ua": ("gemma4",),
    "gemma4uv": ("gemma4",),
    "gemma4v": ("gemma4",),
    "idefics3": ("llama",),
    "qwen3vl_merger": ("qwen35", "qwen35moe"),
}


def is_mmproj(metadata: Mapping[str, Any]) -> bool:
    return bool(metadata.get("general.architecture") == ARCHITECTURE)


def projector_types(mmproj: ModelFile) -> dict[str, str]:
    """By section: "vision" or "audio"."""
    keys = mmproj.metadata
    return {
        section: str(keys.get(f"clip.{section}.projector_type", keys.get("clip.projector_type")))
        for section in ("vision", "audio")
        if keys.get(f"clip.has_{section}_encoder")
    }


def misfit(model: ModelFile, mmproj: ModelFile) -> str | None:
    """Why the two cannot be used together, if they cannot."""
    kinds, architecture = projector_types(mmproj), model.metadata.get("general.architecture")
    if not is_mmproj(mmproj.metadata) or not kinds:
        return f"{mmproj.name} is not an mmproj file: it holds no encoder for pictures or sound."
    if not (known := {section: kind for section, kind in kinds.items() if kind in PROJECTORS}):
        unknown = " and ".join(repr(kind[:40]) for kind in kinds.values())
        return f"{mmproj.name} has the unsupported encoder {unknown}. Supported: {', '.join(PROJECTORS)}."
    width = model.metadata.get(f"{architecture}.embedding_length")
    for section, kind in known.items():
        if architecture not in PROJECTORS[kind] or mmproj.metadata.get(f"clip.{section}.projection_dim") != width:
            return f"{mmproj.name} was made for another model than {model.name}."
    return None
