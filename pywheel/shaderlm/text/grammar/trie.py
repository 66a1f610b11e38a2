"""Sorted rows of symbols, which serve as a trie for a walk in Python and as columns for a scan in NumPy."""

from bisect import bisect_left
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from shaderlm.text.grammar.spelling import DEAD, Speller

Indices = NDArray[np.intp]


class Rows:
    """Tokens, or the ends of tokens. A row is a `str` whose code points are its symbols."""

    def __init__(self, rows: list[str]) -> None:
        order = sorted(range(len(rows)), key=rows.__getitem__)
        self.order = np.array(order, np.intp)  # where each row was in the given list
        self.rows = [rows[index] for index in order]
        self.lengths = np.fromiter(map(len, self.rows), np.intp, len(rows))
        self.starts = np.concatenate([[0], np.cumsum(self.lengths)]).astype(np.intp)
        self.symbols = np.frombuffer("".join(self.rows).encode("utf-16-le"), np.uint16)


class Branch:
    """The rows from `first` to `stop`, which share their first `depth` symbols. Those before `longer` end there."""

    def __init__(self, table: Rows, first: int, stop: int, depth: int) -> None:
        self.table, self.first, self.stop, self.depth = table, first, stop, depth
        self.longer = first
        while self.longer < stop and len(table.rows[self.longer]) == depth:
            self.longer += 1

    @cached_property
    def children(self) -> dict[int, "Branch"]:
        rows, children, first = self.table.rows, {}, self.longer
        while first < self.stop:
            symbol = ord(rows[first][self.depth])
            stop = bisect_left(rows, rows[first][: self.depth] + chr(symbol + 1), first, self.stop)
            children[symbol] = Branch(self.table, first, stop, self.depth + 1)
            first = stop
        return children

    def read(self, speller: Speller, position: int) -> "Reading":
        """Read the rest of each longer row as part of a string."""
        table = self.table
        starts, stops = (
            table.starts[self.longer : self.stop] + self.depth,
            table.starts[self.longer + 1 : self.stop + 1],
        )
        return _read(speller, position, table.symbols, starts, stops)

    def leaving(self, speller: Speller, position: int, symbol: int) -> "Exits":
        """Where a row, after some more of a string, may end that string and go on with the symbol."""
        table, offset = self.table, self.table.starts[self.longer]
        found = np.flatnonzero(table.symbols[offset : table.starts[self.stop]] == symbol) + offset
        rows = np.searchsorted(table.starts, found, side="right") - 1
        inner = found > table.starts[rows] + self.depth
        found, rows = found[inner], rows[inner]
        reading = _read(speller, position, table.symbols, table.starts[rows] + self.depth, found)
        ends = np.array([speller.accepts(position) for position, _ in reading.kinds])[reading.kind]
        counts = np.array([characters for _, characters in reading.kinds], np.intp)[reading.kind[ends]]
        rows, cuts = rows[ends], (found - table.starts[rows])[ends]
        rests = Rows([table.rows[row][cut:] for row, cut in zip(rows.tolist(), cuts.tolist(), strict=True)])
        return Exits(Branch(rests, 0, len(rows), 0), rows[rests.order], counts[rests.order])


class Reading(NamedTuple):
    """Rows end in few distinct ways, so a bound on the length is checked once for each way."""

    kinds: list[tuple[int, int]]  # the speller's position, and the characters begun
    kind: Indices  # for each row


class Exits(NamedTuple):
    rests: Branch  # what follows the string in a row, starting with the symbol
    rows: Indices  # for each rest, the row that it is from
    characters: Indices  # and how many characters of the string come before it


def _read(speller: Speller, start: int, symbols: NDArray[np.uint16], cursors: Indices, stops: Indices) -> Reading:
    """Step all rows together, a symbol at a time, dropping each as it ends or fails."""
    ended_at, characters = np.zeros((2, len(cursors)), np.intp)
    rows, counts = np.arange(len(cursors)), np.zeros(len(cursors), np.int32)
    positions = np.full(len(cursors), start, np.int32)
    while len(rows):
        counts += speller.are_between(positions)
        positions = speller.step_all(positions, symbols.take(cursors))
        cursors = cursors + 1
        alive, at_end = positions != DEAD, cursors == stops
        done, going = np.flatnonzero(alive & at_end), np.flatnonzero(alive & ~at_end)
        ended_at[rows[done]], characters[rows[done]] = positions[done], counts[done]
        rows, cursors, stops = rows[going], cursors[going], stops[going]
        positions, counts = positions[going], counts[going]
    span = int(characters.max(initial=0)) + 1
    codes = ended_at * span + characters
    used = np.bincount(codes, minlength=1) > 0
    used[DEAD] = True
    return Reading([divmod(code, span) for code in np.flatnonzero(used).tolist()], (np.cumsum(used) - 1)[codes])
