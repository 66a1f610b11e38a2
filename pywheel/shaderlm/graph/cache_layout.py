"""How keys and values are stored."""

from typing import Literal

from shaderlm.graph.ops import KeyValueCache
from shaderlm.graph.step import PAGE_TOKENS

CacheType = Literal["f16", "q8_0"]
Q8_BLOCK = 32


def head_words(cache: KeyValueCache, cache_type: CacheType) -> int:
    """32-bit words for one head's key or value: halves, or bytes followed by a half for each block's scale."""
    if cache_type == "f16":
        return cache.head_size // 2
    return cache.head_size // 4 + -(-cache.head_size // (2 * Q8_BLOCK))


def page_bytes(cache: KeyValueCache, cache_type: CacheType) -> int:
    return PAGE_TOKENS * 2 * cache.heads * head_words(cache, cache_type) * 4
