"""What differs between model families on import. Tensor names come from the `gguf` package's table."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shaderlm.errors import ModelError
from shaderlm.weights.importer.config import Config
from shaderlm.weights.importer.rope import rope_metadata

# An edit gets a whole vector, or as many rows of a matrix as make whole heads.
Edit = Callable[[NDArray[np.float32], Config], NDArray[np.float32]]

_DECODER_LAYER = (
    "attn_norm",
    "attn_q",
    "attn_k",
    "attn_v",
    "attn_output",
    "ffn_norm",
    "ffn_gate",
    "ffn_up",
    "ffn_down",
)


def decoder_metadata(config: Config) -> dict[str, Any]:
    if config.get("hidden_act", "silu") not in ("silu", "swish"):
        raise config.unsupported("hidden_act")
    context = config.count("max_position_embeddings")
    if config.get("use_sliding_window", config.get("model_type") == "mistral"):
        # These architectures have no window in GGUF. Full attention is the same up to the window's length.
        context = min(context, config.count("sliding_window", context))
    return {
        "block_count": config.count("num_hidden_layers"),
        "context_length": context,
        "embedding_length": config.count("hidden_size"),
        "feed_forward_length": config.count("intermediate_size"),
        "attention.head_count": config.heads,
        "attention.head_count_kv": config.count("num_key_value_heads", config.heads),
        "attention.key_length": config.head_size,
        "attention.value_length": config.head_size,
        "attention.layer_norm_rms_epsilon": config.number("rms_norm_eps", 1e-6),
        **rope_metadata(config),
    }


def interleave_rotary_halves(values: NDArray[np.float32], config: Config) -> NDArray[np.float32]:
    """Transformers rotates the two halves of each head; GGUF's `llama` rotates adjacent pairs."""
    return values.reshape(-1, 2, config.head_size // 2, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


@dataclass(frozen=True)
class Family:
    architecture: str  # GGUF's name
    metadata: Callable[[Config], dict[str, Any]] = decoder_metadata  # keys without the architecture's prefix
    layer_parts: tuple[str, ...] = _DECODER_LAYER  # those that every layer must have
    edits: Mapping[str, Edit] = field(default_factory=dict)  # by part, for its weight and its bias


_LLAMA = Family("llama", edits={"attn_q": interleave_rotary_halves, "attn_k": interleave_rotary_halves})

# By config.json's model_type.
FAMILIES = {
    "llama": _LLAMA,
    "mistral": _LLAMA,
    "qwen2": Family("qwen2"),
    "qwen3": Family("qwen3", layer_parts=(*_DECODER_LAYER, "attn_q_norm", "attn_k_norm")),
}


def find_family(config: Config) -> Family:
    if config.get("quantization_config") or config.get("quantization"):
        raise ModelError(f"{config.name} describes quantized weights. Use the original model, or a GGUF of it.")
    if family := FAMILIES.get(str(config.get("model_type"))):
        return family
    raise config.unsupported("model_type", ", ".join(FAMILIES))
