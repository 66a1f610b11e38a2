"""Models with random weights, to measure a size that is not at hand. Their bytes are made as they are read."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shaderlm.errors import ModelError
from shaderlm.weights.formats import FORMATS
from shaderlm.weights.gguf_writer import encode_header, padding, tensor_bytes
from shaderlm.weights.source import truncated

PREFIX = "random:"
POOL_BLOCKS = 16381  # a prime, so that this many rows differ whatever their length


@dataclass(frozen=True)
class Shape:
    """Of a Llama model."""

    layers: int
    width: int
    hidden: int
    heads: int
    cache_heads: int
    vocab: int
    context: int = 8192
    tied: bool = True


SHAPES = {
    "135m": Shape(30, 576, 1536, 9, 3, 49152),  # SmolLM2
    "1b": Shape(16, 2048, 8192, 32, 8, 128256),  # Llama 3.2
    "3b": Shape(28, 3072, 8192, 24, 8, 128256),  # Llama 3.2
    "8b": Shape(32, 4096, 14336, 32, 8, 128256, tied=False),  # Llama 3.1
}


class _Scales(NamedTuple):
    """A block is random bytes, but for the halves that scale it."""

    offset: int
    halves: int
    spread: float  # of its weights when those are 1


_SCALES = {
    "Q8_0": _Scales(0, 1, 74),
    "Q4_0": _Scales(0, 1, 4.6),
    "Q4_1": _Scales(0, 2, 8.9),
    "Q5_0": _Scales(0, 1, 9.2),
    "Q5_1": _Scales(0, 2, 18),
    "Q4_K": _Scales(0, 2, 320),
    "Q5_K": _Scales(0, 2, 660),
    "Q6_K": _Scales(208, 1, 1370),
}
TYPES = ["F32", "F16", *_SCALES]


class SyntheticSource:
    """A GGUF file without a tokenizer. Each matrix is a stretch of one repeating pool of blocks."""

    def __init__(self, name: str, shape: Shape, tensor_type: str) -> None:
        layout = FORMATS[tensor_type]
        if shape.width % layout.block or shape.hidden % layout.block:
            raise ModelError(f"{name}: {tensor_type} needs widths that are multiples of {layout.block}.")
        tensors = [(f"{key}.weight", tensor_type if len(axes) > 1 else "F32", axes) for key, axes in _tensors(shape)]
        header = encode_header(_metadata(name, shape), tensors)
        pool, ones = _random_blocks(tensor_type, shape.width**-0.5), np.ones(shape.width, "<f4").tobytes()
        self.name = name
        self.size = len(header)
        self._starts, self._patterns = [0], [(header, 0)]  # each with the place in it at which its stretch begins
        for index, (_, kind, axes) in enumerate(tensors):
            self._starts.append(self.size)
            self._patterns.append((pool, index * 7919 * layout.block_bytes) if len(axes) > 1 else (ones, 0))
            size = tensor_bytes(kind, axes)
            self.size += size + len(padding(size))
        self._starts.append(self.size)

    async def read(self, offset: int, length: int) -> bytes:
        end, pieces = offset + length, []
        if end > self.size:
            raise truncated(self.name, self.size, end)
        while offset < end:
            index = bisect.bisect_right(self._starts, offset) - 1
            pattern, shift = self._patterns[index]
            at = (offset - self._starts[index] + shift) % len(pattern)
            pieces.append(memoryview(pattern)[at : at + min(end, self._starts[index + 1]) - offset])
            offset += len(pieces[-1])
        return b"".join(pieces)

    def close(self) -> None:
        pass


def synthetic_source(model: str) -> SyntheticSource | None:
    """For `random:SIZE` or `random:SIZE:TYPE`, and None for any other name."""
    if not model.startswith(PREFIX):
        return None
    size, _, kind = model.removeprefix(PREFIX).partition(":")
    size, kind = size.lower(), kind.upper() or "Q4_0"
    if size not in SHAPES:
        raise ModelError(f"{model}: the size must be one of {', '.join(SHAPES)}.")
    if kind not in TYPES:
        raise ModelError(f"{model}: the type must be one of {', '.join(TYPES)}.")
    return SyntheticSource(f"{PREFIX}{size}:{kind}", SHAPES[size], kind)


def _metadata(name: str, shape: Shape) -> dict[str, object]:
    return {
        "general.architecture": "llama",
        "general.name": name,
        "llama.block_count": shape.layers,
        "llama.context_length": shape.context,
        "llama.embedding_length": shape.width,
        "llama.feed_forward_length": shape.hidden,
        "llama.attention.head_count": shape.heads,
        "llama.attention.head_count_kv": shape.cache_heads,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "llama.vocab_size": shape.vocab,
        "tokenizer.ggml.model": "none",
    }


def _tensors(shape: Shape) -> Iterator[tuple[str, tuple[int, ...]]]:
    width, hidden, keys = shape.width, shape.hidden, shape.width // shape.heads * shape.cache_heads
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (width,),
        "attn_q": (width, width),
        "attn_k": (keys, width),
        "attn_v": (keys, width),
        "attn_output": (width, width),
        "ffn_norm": (width,),
        "ffn_gate": (hidden, width),
        "ffn_up": (hidden, width),
        "ffn_down": (width, hidden),
    }
    yield "token_embd", (shape.vocab, width)
    yield from ((f"blk.{index}.{name}", axes) for index in range(shape.layers) for name, axes in layer.items())
    yield "output_norm", (width,)
    if not shape.tied:
        yield "output", (shape.vocab, width)


def _random_blocks(tensor_type: str, spread: float) -> bytes:
    """Weights around zero, with about this standard deviation, so that activations stay ordinary numbers."""
    rng, layout = np.random.default_rng(0), FORMATS[tensor_type]
    if tensor_type not in _SCALES:
        return (
            rng.normal(0, spread, (POOL_BLOCKS, layout.block))
            .astype(f"<f{layout.block_bytes // layout.block}")
            .tobytes()
        )
    scales = _SCALES[tensor_type]
    blocks = rng.integers(0, 256, (POOL_BLOCKS, layout.block_bytes), np.uint8)
    halves = (rng.choice([-1, 1], (POOL_BLOCKS, scales.halves)) * spread / scales.spread).astype("<f2")
    blocks[:, scales.offset : scales.offset + 2 * scales.halves] = halves.view(np.uint8)
    return blocks.tobytes()
