"""Turns generated tokens into text and logprob entries, and finds stop strings."""

import codecs
from collections import deque
from collections.abc import Sequence

from shaderlm.engine import requests as sampled
from shaderlm.events import Logprob, Token
from shaderlm.text.tokenizer import Tokenizer

_LEAST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks

Released = list[tuple[Token, str]]


class TokenText:
    """A token is held while any of its bytes could belong to a stop string, so its entry and text go out together."""

    def __init__(self, tokenizer: Tokenizer, end_tokens: frozenset[int], stops: Sequence[str]) -> None:
        self._tokenizer, self._end_tokens = tokenizer, end_tokens
        self._stops = {stop.encode(errors="replace"): stop for stop in stops}
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._held: deque[tuple[sampled.Token, bytes]] = deque()
        self._tail = b""  # the held tokens' bytes
        self.matched: str | None = None

    def push(self, token: sampled.Token) -> Released:
        piece = self._bytes(token.id)
        self._held.append((token, piece))
        self._tail += piece
        # Of several, the stop string that is completed first is the one that a reader would meet.
        found = [(at + len(stop), at, stop) for stop in self._stops if (at := self._tail.find(stop)) >= 0]
        if found:
            _, at, stop = min(found)
            self.matched = self._stops[stop]
            return self._release(at) + self._cut(stop)
        return self._release(min(map(self._possible_start, self._stops), default=len(self._tail)))

    def flush(self) -> tuple[Released, str]:
        """At the end: the held tokens, and a mark for a character that was left unfinished."""
        return self._release(len(self._tail)), self._decoder.decode(b"", final=True)

    def _possible_start(self, stop: bytes) -> int:
        at = max(0, len(self._tail) - len(stop))
        while (at := self._tail.find(stop[0], at)) >= 0:
            if stop.startswith(self._tail[at:]):
                return at
            at += 1
        return len(self._tail)

    def _release(self, size: int) -> Released:
        """Release the tokens that lie wholly within the first `size` bytes."""
        released = []
        while self._held and len(self._held[0][1]) <= size:
            token, piece = self._held.popleft()
            self._tail, size = self._tail[len(piece) :], size - len(piece)
            released.append(self._visible(token, piece))
        return released

    def _cut(self, stop: bytes) -> Released:
        """The token in which the stop string starts keeps its visible part; those after it have none."""
        (first, piece), *rest = self._held
        visible = piece[: self._tail.find(stop)]
        self._held.clear()
        self._tail = b""
        return [self._visible(first, visible) if visible else (Token(first.id), "")] + [
            (Token(token.id), "") for token, _ in rest
        ]

    def _visible(self, token: sampled.Token, piece: bytes) -> tuple[Token, str]:
        text = self._decoder.decode(piece)
        if token.logprob is None:
            return Token(token.id), text
        top = tuple(_entry(id_, self._bytes(id_), logprob) for id_, logprob in token.top)
        return Token(token.id, _entry(token.id, piece, token.logprob), top), text

    def _bytes(self, token: int) -> bytes:
        return b"" if token in self._end_tokens else self._tokenizer.token_bytes(token)


def _entry(token: int, piece: bytes, logprob: float) -> Logprob:
    return Logprob(token, piece.decode(errors="backslashreplace"), piece, max(logprob, _LEAST_LOGPROB))
