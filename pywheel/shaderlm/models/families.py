"""From a model file to its graph."""

from collections.abc import Callable
from dataclasses import dataclass

from shaderlm.graph.builder import Graph
from shaderlm.models.checkpoint import Checkpoint
from shaderlm.models.layers import Layers
from shaderlm.models.llama import llama
from shaderlm.models.qwen import qwen2, qwen3
from shaderlm.weights.model_file import ModelFile

FAMILIES: dict[str, Callable[[Layers], Graph]] = {"llama": llama, "qwen2": qwen2, "qwen3": qwen3}


@dataclass(frozen=True)
class Model:
    graph: Graph
    trained_context: int


def describe_model(file: ModelFile) -> Model:
    """Reads the header alone, and raises ModelError for a model that cannot run."""
    checkpoint = Checkpoint(file)
    if checkpoint.architecture not in FAMILIES:
        raise checkpoint.error(f"unknown architecture {checkpoint.architecture!r}; supported are {', '.join(FAMILIES)}")
    if not file.tensors:
        raise checkpoint.error("the file holds a vocabulary but no weights")
    return Model(FAMILIES[checkpoint.architecture](Layers(checkpoint)), checkpoint.count("context_length"))
