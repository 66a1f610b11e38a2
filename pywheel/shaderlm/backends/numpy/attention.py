"""The paged cache, and attention over it."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from shaderlm.graph.cache_layout import Q8_BLOCK, CacheType
from shaderlm.graph.ops import Attention, KeyValueCache
from shaderlm.graph.step import PAGE_TOKENS, Segment

Floats = NDArray[np.float32]
HALF_MAX = 65504.0


def slots_of(segment: Segment) -> NDArray[np.intp]:
    """The cache slot of each of a sequence's tokens, up to the segment's last."""
    pages = np.asarray(segment.pages, np.intp)
    return (pages[:, None] * PAGE_TOKENS + np.arange(PAGE_TOKENS)).ravel()[: segment.start + len(segment.tokens)]


class LayerCache:
    """Holds float32, which NumPy reads far faster than halves, rounded as the cache type would round it."""

    def __init__(self, shape: KeyValueCache, cache_type: CacheType) -> None:
        self._cache_type = cache_type
        self.slots = np.zeros((0, 2, shape.heads, shape.head_size), np.float32)

    def reserve(self, pages: int) -> None:
        if pages * PAGE_TOKENS > len(self.slots):
            grown = np.zeros((pages * PAGE_TOKENS, *self.slots.shape[1:]), np.float32)
            grown[: len(self.slots)] = self.slots
            self.slots = grown

    def copy_page(self, source: int, target: int) -> None:
        pages = self.slots.reshape(-1, PAGE_TOKENS, *self.slots.shape[1:])
        pages[target] = pages[source]

    def store(self, slots: NDArray[np.intp], part: Literal["keys", "values"], rows: Floats) -> None:
        rows = np.clip(rows, -HALF_MAX, HALF_MAX)
        if self._cache_type == "f16":
            rounded = rows.astype(np.float16)
        else:
            blocks = rows.reshape(-1, Q8_BLOCK)
            scales = np.abs(blocks).max(axis=1, keepdims=True) / 127
            rounded = np.rint(blocks / np.maximum(scales, 1e-30)) * scales.astype(np.float16)
        self.slots[slots, int(part == "values")] = rounded.reshape(len(rows), *self.slots.shape[2:])

    def attend(self, op: Attention, queries: Floats, slots: NDArray[np.intp]) -> Floats:
        """`queries` belong to the last of one sequence's `slots`."""
        count, heads, size = len(queries), op.cache.heads, op.cache.head_size
        keys, values = self.slots[slots].transpose(1, 2, 0, 3)[:, :, None]
        grouped = queries.reshape(count, heads, -1, size).transpose(1, 2, 0, 3)
        scores = grouped @ keys.swapaxes(2, 3) * np.float32(op.scale)
        distance = np.arange(len(slots) - count, len(slots))[:, None] - np.arange(len(slots))
        scores = np.where((distance >= 0) & (distance < (op.window or len(slots))), scores, np.float32(-np.inf))
        weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed = weights @ values / weights.sum(axis=-1, keepdims=True)
        return np.asarray(mixed.transpose(2, 0, 1, 3).reshape(count, -1), np.float32)
