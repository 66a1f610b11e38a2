"""Token masks for a grammar.

Between strings a grammar allows few tokens, and a walk down the trie finds them. Inside a string it allows most, but
which ones depends only on the kind of string. So NumPy scans the vocabulary once for each kind, for all grammars, and
only the few tokens that reach past the string's end are walked further.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from shaderlm.errors import RequestError
from shaderlm.text.grammar.nodes import Grammar, Text
from shaderlm.text.grammar.spelling import CONTROL, SYMBOLS
from shaderlm.text.grammar.states import Machine, State
from shaderlm.text.grammar.trie import Branch, Indices, Rows
from shaderlm.text.tokenizer import Tokenizer

T = TypeVar("T")
Mask = NDArray[np.uint32]

# Past any of these the cache in question starts afresh.
_CACHE_BYTES = 48 << 20
_MOST_STATES = 50_000
_MOST_GRAMMARS = 32

_AS_CONTROL = "".join(map(chr, range(CONTROL, 2 * CONTROL)))
_NO_ROWS: Indices = np.zeros(0, np.intp)


class _Cache:
    def __init__(self) -> None:
        self._values: dict[Hashable, Any] = {}
        self._bytes = 0

    def get(self, key: Hashable, build: Callable[[], T], size: Callable[[T], int]) -> T:
        value: T | None = self._values.get(key)
        if value is None:
            value = build()
            if self._bytes > _CACHE_BYTES:
                self._values, self._bytes = {}, 0
            self._values[key] = value
            self._bytes += size(value) + 512
        return value


def _array_size(array: NDArray[Any]) -> int:
    return array.nbytes


class GrammarMasks:
    """Serves every grammar of one model. It reads the vocabulary when the first mask is asked for."""

    def __init__(self, tokenizer: Tokenizer, end_tokens: Iterable[int]) -> None:
        self._tokenizer = tokenizer
        self._end_tokens = frozenset(end_tokens)
        self._strings = _Cache()
        self._forget_grammars()

    def constraint(self, grammar: Grammar) -> "GrammarConstraint":
        self._grammars.add(grammar)
        if len(self._grammars) > _MOST_GRAMMARS:
            self._forget_grammars()
        return GrammarConstraint(self, self._machine.start(grammar))

    def after(self, state: State, token: int) -> State:
        if token in self._end_tokens:
            return state
        if len(self._machine) > _MOST_STATES:
            self._forget_grammars()
        shift = CONTROL if self._tokenizer.is_control(token) else 0
        following = self._machine.after(state, [byte + shift for byte in self._tokenizer.token_bytes(token)])
        if following is None:
            raise ValueError(f"The grammar does not allow token {token} here")
        return following

    def allowed(self, state: State) -> Mask:
        frames = ((node.within(self._longest) if isinstance(node, Text) else node, tail) for node, tail in state.frames)
        alike = self._machine.join(frames)
        return self._by_state.get(alike, lambda: self._build(alike), _array_size)

    def _forget_grammars(self) -> None:
        """States that are in use stay valid: they only stop being found again."""
        self._machine = Machine()
        self._by_state = _Cache()
        self._grammars: set[Grammar] = set()

    @cached_property
    def _root(self) -> Branch:
        rows = [piece.decode("latin-1") for piece in self._tokenizer.all_token_bytes()]
        for token in self._tokenizer.control_tokens:
            rows[token] = rows[token].translate(_AS_CONTROL)
        for token in self._end_tokens:
            rows[token] = ""  # no walk or scan reaches an empty row
        return Branch(Rows(rows), 0, len(rows), 0)

    @cached_property
    def _longest(self) -> int:
        return int(self._root.table.lengths.max())

    def _build(self, state: State) -> Mask:
        front, root = self._machine.front(state), self._root
        tokens = root.table.order[self._walk(root, state)]
        mask = self._pack(np.append(tokens, list(self._end_tokens)) if front.can_end and self._end_tokens else tokens)
        for text, _ in front.texts:
            mask |= self._whole_tokens(text.within(self._longest))
        if not mask.any():
            raise RequestError("The model has no token for a character that the schema requires.")
        mask.flags.writeable = False
        return mask

    def _pack(self, tokens: Indices) -> Mask:
        bits = np.zeros(-(-self._tokenizer.size // 32) * 32, bool)
        bits[tokens] = True
        return np.packbits(bits, bitorder="little").view("<u4")

    def _whole_tokens(self, text: Text) -> Mask:
        root = self._root
        return self._strings.get(text, lambda: self._pack(root.table.order[self._inside(root, text)]), _array_size)

    def _walk(self, start: Branch, state: State) -> Indices:
        """The longer rows of a branch that the state allows, but for whole tokens that stay inside one string."""
        machine, ended, found = self._machine, list[int](), list[Indices]()
        waiting = [(start, state)]
        while waiting:
            branch, state = waiting.pop()
            front = machine.front(state)
            for text, tail in front.texts:
                found += self._through(branch, text.within(self._longest), tail)
            children = branch.children
            for symbol in children.keys() & front.listed.keys():
                child = children[symbol]
                ended += range(child.first, child.longer)
                if child.longer < child.stop:
                    waiting.append((child, machine.after_listed(state, symbol)))
        return np.concatenate([np.array(ended, np.intp), *found])

    def _through(self, branch: Branch, text: Text, tail: State) -> Iterator[Indices]:
        """The rows that go on inside a string, and those that also leave it."""
        if branch is not self._root:
            yield self._strings.get((branch, text), lambda: self._inside(branch, text), _array_size)
        rows, characters = self._by_state.get(
            (branch, text.speller, text.position, tail),
            lambda: self._leaving(branch, text, tail),
            lambda pair: 2 * pair[0].nbytes,
        )
        yield rows[(characters >= text.least) & (characters <= (self._longest if text.most is None else text.most))]

    def _inside(self, branch: Branch, text: Text) -> Indices:
        reading = self._strings.get(
            (branch, text.speller, text.position),
            lambda: branch.read(text.speller, text.position),
            lambda reading: reading.kind.nbytes + 64 * len(reading.kinds),
        )
        fits = np.array([text.moved(*kind) is not None for kind in reading.kinds])
        return np.flatnonzero(fits.take(reading.kind)) + branch.longer

    def _leaving(self, branch: Branch, text: Text, tail: State) -> tuple[Indices, Indices]:
        """The rows that end the string and go on as the tail allows, each with its characters in the string."""
        rows, characters = [_NO_ROWS], [_NO_ROWS]
        for symbol in self._first_symbols(tail):
            exits = self._strings.get(
                (branch, text.speller, text.position, symbol),
                partial(branch.leaving, text.speller, text.position, symbol),
                lambda exits: 256 * len(exits.rows),
            )
            if len(exits.rows):
                allowed = self._walk(exits.rests, tail)
                rows.append(exits.rows[allowed])
                characters.append(exits.characters[allowed])
        return np.concatenate(rows), np.concatenate(characters)

    def _first_symbols(self, state: State) -> set[int]:
        front = self._machine.front(state)
        return {*front.listed, *(symbol for text, _ in front.texts for symbol in range(SYMBOLS) if text.after(symbol))}


class GrammarConstraint:
    """One generation's place in a grammar. To roll back, set `state` to what it was."""

    def __init__(self, masks: GrammarMasks, state: State) -> None:
        self._masks = masks
        self.state = state

    def allowed(self) -> Mask:
        return self._masks.allowed(self.state)

    def advance(self, token: int) -> None:
        self.state = self._masks.after(self.state, token)
