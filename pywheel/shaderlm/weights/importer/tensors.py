"""Decide each tensor's GGUF name and type, and produce its bytes a few rows at a time."""

import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shaderlm import limits
from shaderlm.errors import ModelError
from shaderlm.weights.importer.config import Config
from shaderlm.weights.importer.families import Edit, Family
from shaderlm.weights.importer.rope import rope_tensors
from shaderlm.weights.importer.safetensors import FLOAT_BYTES, read_floats
from shaderlm.weights.model_file import TensorInfo
from shaderlm.weights.source import MemorySource

EMBEDDING, OUTPUT = "token_embd.weight", "output.weight"

_CHUNK_WEIGHTS = 1 << 19
_BLOCK_WEIGHTS = 32
_DERIVED = re.compile(r"\.rotary_emb\.")  # old checkpoints store what the config implies


@dataclass(frozen=True)
class PlannedTensor:
    name: str
    type: str
    stored: TensorInfo
    edit: Edit | None

    async def chunks(self, config: Config) -> AsyncIterator[bytes]:
        stored = self.stored
        together = config.head_size if self.edit else 1
        step = max(1, _CHUNK_WEIGHTS // stored.shape[-1] // together) * together
        for start in range(0, stored.rows, step):
            values = await read_floats(stored, start, min(start + step, stored.rows))
            if not np.isfinite(values).all():
                raise ModelError(f"{stored.source.name} is damaged: {stored.name} holds NaN or infinity.")
            yield _encode(self.edit(values, config) if self.edit else values, self.type)


async def plan_tensors(
    stored: Mapping[str, TensorInfo], family: Family, config: Config, quantize: str, folder_name: str
) -> dict[str, PlannedTensor]:
    tensors = _rename(stored, family, config)
    _check_complete(tensors, family, config, folder_name)
    _check_shapes(tensors, config)
    if OUTPUT in tensors and config.get("tie_word_embeddings") and await _same(tensors[OUTPUT], tensors[EMBEDDING]):
        del tensors[OUTPUT]
    for name, values in rope_tensors(config).items():
        tensors[name] = TensorInfo(name, "F32", values.shape, values.nbytes, MemorySource(name, values.tobytes()), 0)
    output = OUTPUT if OUTPUT in tensors else EMBEDDING
    return {
        name: PlannedTensor(name, _choose_type(tensor, quantize, name == output), tensor, family.edits.get(_part(name)))
        for name, tensor in sorted(tensors.items(), key=lambda item: _load_order(item[0]))
    }


def _part(name: str) -> str:
    """Such as "attn_q", for "blk.3.attn_q.weight"."""
    return name.split(".")[-2]


def _load_order(name: str) -> tuple[int, str]:
    return int(name.split(".")[1]) if name.startswith("blk.") else -1, name


def _rename(stored: Mapping[str, TensorInfo], family: Family, config: Config) -> dict[str, TensorInfo]:
    import gguf  # slow to import in the page

    architecture = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == family.architecture)
    layers = min(config.count("num_hidden_layers"), len(stored), limits.MAX_IMPORTED_LAYERS)
    names = gguf.get_tensor_name_map(architecture, layers)
    renamed = {}
    for tensor in stored.values():
        if _DERIVED.search(tensor.name):
            continue
        stem, _, suffix = tensor.name.rpartition(".")
        name = names.get_name(stem) or names.get_name(f"model.{stem}")
        if not name or suffix not in ("weight", "bias"):
            raise ModelError(f"{tensor.source.name} holds {tensor.name[:80]!r}, which {config.name} has no place for.")
        if tensor.type not in FLOAT_BYTES:
            known = ", ".join(FLOAT_BYTES)
            raise ModelError(f"{tensor.source.name} holds {tensor.type[:20]!r} tensors; only {known} can be imported.")
        renamed[f"{name}.{suffix}"] = tensor
    return renamed


def _check_complete(tensors: Mapping[str, TensorInfo], family: Family, config: Config, folder_name: str) -> None:
    def require(name: str) -> None:
        if name not in tensors:
            raise ModelError(f"{folder_name} is incomplete: no safetensors file holds the weights for {name}.")

    for name in [EMBEDDING, "output_norm.weight", *([] if config.get("tie_word_embeddings") else [OUTPUT])]:
        require(name)
    for layer in range(config.count("num_hidden_layers")):
        for part in family.layer_parts:
            require(f"blk.{layer}.{part}.weight")


def _check_shapes(tensors: Mapping[str, TensorInfo], config: Config) -> None:
    """Only what the import itself relies on: the engine checks every shape when it builds the model."""
    for name, tensor in tensors.items():
        whole_heads = config.head_size % 2 == 0 and tensor.shape[0] % config.head_size == 0
        fits = tensor.shape[1:] == (config.count("hidden_size"),) if name in (EMBEDDING, OUTPUT) else True
        if not tensor.nbytes or not fits or (_part(name) in ("attn_q", "attn_k") and not whole_heads):
            raise ModelError(f"The shape {list(tensor.shape)} of {tensor.name} does not fit {config.name}.")


async def _same(first: TensorInfo, second: TensorInfo) -> bool:
    """Some tied models store their embedding twice. A trained copy would differ in its first rows too."""
    rows = min(first.rows, 256)
    return first.shape == second.shape and await first.read_rows(0, rows) == await second.read_rows(0, rows)


def _choose_type(tensor: TensorInfo, quantize: str, is_output: bool) -> str:
    if len(tensor.shape) == 1:
        return "F32"
    if quantize == "none" or tensor.shape[-1] % _BLOCK_WEIGHTS:
        return tensor.type
    return "Q8_0" if is_output else quantize.upper()  # four bits in the output matrix cost the most quality


def _encode(values: NDArray[np.float32], type_name: str) -> bytes:
    import gguf

    # The quantizer loops in Python over groups of rows, so it gets the chunk as one row.
    return gguf.quantize(values.reshape(1, -1), gguf.GGMLQuantizationType[type_name]).tobytes()
