"""Translate Transformers' RoPE settings into GGUF's keys and tensors."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shaderlm.weights.importer.config import Config

# Other values would be ignored when the GGUF is run.
_YARN_DEFAULTS = {"attention_factor": None, "mscale": None, "beta_fast": 32, "beta_slow": 1, "truncate": True}


def _settings(config: Config) -> Config:
    """Transformers 5 keeps these in `rope_parameters`; earlier releases in `rope_theta` and `rope_scaling`."""
    values = {**config.section("rope_parameters").values, **config.section("rope_scaling").values}
    values.setdefault("rope_theta", config.get("rope_theta", 10000))
    values.setdefault("rope_type", values.get("type", "default"))
    return Config(config.name, values)


def rope_metadata(config: Config) -> dict[str, Any]:
    rope = _settings(config)
    kind = rope.get("rope_type")
    metadata: dict[str, Any] = {"rope.freq_base": rope.number("rope_theta"), "rope.dimension_count": config.head_size}
    if kind in ("linear", "yarn"):
        metadata |= {"rope.scaling.type": kind, "rope.scaling.factor": rope.number("factor")}
    elif kind not in ("default", "llama3", "dynamic"):  # "dynamic" changes nothing within the model's own context
        raise rope.unsupported("rope_type")
    if kind == "yarn":
        original = rope.count("original_max_position_embeddings", config.count("max_position_embeddings"))
        metadata["rope.scaling.original_context_length"] = original
        for key, default in _YARN_DEFAULTS.items():
            if rope.get(key, default) != default:
                raise rope.unsupported(key)
    return metadata


def rope_tensors(config: Config) -> dict[str, NDArray[np.float32]]:
    """Llama 3 slows the pairs that turn only a few times in the original context. GGUF stores each pair's divisor."""
    rope = _settings(config)
    if rope.get("rope_type") != "llama3":
        return {}
    frequencies = rope.number("rope_theta") ** (-np.arange(0, config.head_size, 2) / config.head_size)
    turns = rope.count("original_max_position_embeddings") * frequencies / (2 * np.pi)
    band = [rope.number("low_freq_factor"), rope.number("high_freq_factor")]
    speed = np.interp(turns, band, [1 / rope.number("factor"), 1])
    return {"rope_freqs.weight": (1 / speed).astype(np.float32)}
