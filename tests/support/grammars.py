"""Drive a grammar constraint as a model would, with a vocabulary that is small but awkward."""

import functools
import itertools
import random

import numpy as np

from shaderlm.text.grammar import GrammarMasks
from shaderlm.text.tokenizer import load_tokenizer
from tests.support.scripted_model import byte_level
from tests.support.vocabularies import CONTROL, NORMAL

MARKERS = ['<|"|>', "[TOOL_CALLS]", "</think>", "<|start|>"]
_FRAGMENTS = [b'"', b",", b":", b" ", b"\n", b"{", b"}", b"]", b"a", b"1", b"\\", b"\xc3", b"\xa9", b"<", b"."]
_PIECES = [
    *(bytes([byte]) for byte in range(256)),
    *map(b"".join, itertools.product(_FRAGMENTS, repeat=2)),
    *map(b"".join, random.Random(0).sample(list(itertools.product(_FRAGMENTS, repeat=3)), 250)),
    *(
        text.encode()
        for text in ('": "', '","', '"}]}', 'ab","b":"', "é🦙", "true", "null", "abcdefgh", "100", "\\u00")
    ),
    *(text.encode() for text in ("</parameter>", "\n</", 'x<|"|>,', ">\n<", "think>{", "\n    ", "\\ud83e", "\\udd99")),
    *(b"\xf0\x9f", b"\xa6\x99", b"\xed\xa0", b"\xe0\x80", b"\xf4\x90"),
]


@functools.cache
def awkward_tokenizer():
    """Its tokens straddle quotes, escapes, markers and characters. The first 256 are the bytes, the last is the end."""
    pieces, control = list(dict.fromkeys(_PIECES)), [*MARKERS, "<|im_end|>"]
    fields = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": [*map(byte_level, pieces), *control],
        "token_type": [NORMAL] * len(pieces) + [CONTROL] * len(control),
        "merges": ['" ,'],
    }
    return load_tokenizer({f"tokenizer.ggml.{key}": value for key, value in fields.items()}, "awkward.gguf")


@functools.cache
def awkward_masks():
    return GrammarMasks(awkward_tokenizer(), awkward_tokenizer().end_tokens)


def allowed_tokens(constraint):
    return np.flatnonzero(np.unpackbits(constraint.allowed().view(np.uint8), bitorder="little")).tolist()


@functools.cache
def _weights():
    """Favour what ends a string or a container, so that walks finish."""
    pieces = awkward_tokenizer().all_token_bytes()
    closing = (b'"', b"}", b"]", b",", b'<|"|>', b"</parameter>", b"\n</", b"</think>", b"<|im_end|>")
    return [100 if piece in closing else 0.1 if piece.isspace() else 1 for piece in pieces]


def random_walk(grammar, rng, most=600, watch=lambda constraint: None):
    """The text of a reply whose tokens are drawn from the masks, or None if it does not end in time."""
    tokenizer, constraint, data = awkward_tokenizer(), awkward_masks().constraint(grammar), b""
    for _ in range(most):
        watch(constraint)
        tokens = allowed_tokens(constraint)
        (token,) = rng.choices(tokens, [_weights()[token] for token in tokens])
        if token in tokenizer.end_tokens:
            return data.decode()
        constraint.advance(token)
        data += tokenizer.token_bytes(token)
    return None


def walks(grammar, count=10, seed=0, **options):
    rng = random.Random(seed)
    texts = [text for _ in range(count) if (text := random_walk(grammar, rng, **options)) is not None]
    assert texts, "no walk ended"
    return texts
