"""Decides what each step computes. Plain Python over integers: it never touches a device."""

import itertools
from collections import deque
from dataclasses import dataclass, field

from shaderlm.engine.cache import Cache, Copies
from shaderlm.engine.pages import pages_for
from shaderlm.engine.requests import Finish, Prefill, Token
from shaderlm.engine.sequence import Sequence
from shaderlm.engine.stats import EngineStats
from shaderlm.errors import DeviceError, RequestError
from shaderlm.graph.step import (
    CELLS,
    MAX_OUTPUTS,
    NOT_A_NUMBER,
    NOTHING_ALLOWED,
    PAGE_TOKENS,
    Draw,
    Drawn,
    Segment,
    Step,
)


@dataclass
class Plan:
    """A step and whom it serves. The copies come first, and must happen even if the step does not."""

    interruptible: bool  # half a step would ruin recurrent state, and with it the finished part of a prompt
    copies: Copies = field(default_factory=Copies)
    sequences: list[Sequence] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)

    @property
    def step(self) -> Step:
        return Step(self.segments, self.draws)

    def abandoned(self) -> bool:
        return self.interruptible and all(sequence.ended for sequence in self.sequences)


class Scheduler:
    def __init__(self, cache: Cache, step_tokens: int, stats: EngineStats) -> None:
        self.cache = cache
        self.pool = cache.pages
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []  # oldest first; an ended one stays until its last step is back
        self.step_tokens = step_tokens
        self._stats = stats
        self._cells = itertools.cycle(range(CELLS))

    def add(self, sequence: Sequence) -> None:
        self.waiting.append(sequence)

    def end(self, sequence: Sequence, outcome: Finish | Exception | None = None) -> None:
        """Finishes, fails or (with no outcome) cancels a sequence. What it has computed stays cached."""
        if sequence.ended:
            return
        sequence.ended = True
        if sequence not in self.running:
            self.waiting.remove(sequence)
        elif not sequence.steps_in_flight:
            self._evict(sequence)
        if outcome is not None:
            sequence.emit(outcome)

    def room_wanted(self) -> tuple[int, int]:
        """The pages and states that the device must have before the next plan."""
        return self.cache.wanted(self.running, list(self.waiting) if len(self.running) < MAX_OUTPUTS else [])

    def plan(self) -> Plan:
        """The next step, which is empty when nothing can run before a step in flight is back."""
        plan = Plan(interruptible=not self.cache.recurrent)
        for sequence in self.running:
            self.cache.keep_checkpoint(sequence, plan.copies)
        if self._extend_tables():
            self._admit(plan)
        ready = sorted((sequence for sequence in self.running if self._can_run(sequence)), key=lambda s: s.ready)
        budget = self.step_tokens
        # Shortest first, each with an equal share of what is left: no one waits behind a long prompt.
        for index, sequence in enumerate(ready):
            count = min(self.cache.longest_chunk(sequence), max(1, budget // (len(ready) - index)))
            budget -= count
            try:
                self._schedule(plan, sequence, count)
            except Exception as error:  # noqa: BLE001 - a failing constraint must harm no other request
                self.end(sequence, error)
        return plan

    def complete(self, plan: Plan, results: list[Drawn] | None) -> None:
        """Takes each plan's results, in the order of the plans; None for a step that was abandoned."""
        drawn = iter(results or ())
        for sequence, segment in zip(plan.sequences, plan.segments, strict=True):
            if results is not None:
                self._take(sequence, segment, next(drawn) if segment.outputs else None)
            sequence.steps_in_flight -= 1
            if sequence.ended and not sequence.steps_in_flight:
                self._evict(sequence)

    def _can_run(self, sequence: Sequence) -> bool:
        return sequence.ready > 0 and len(sequence.table) >= pages_for(sequence.length)

    def _extend_tables(self) -> bool:
        """Gives each sequence the page for its next token, oldest first. False if pages ran out."""
        for sequence in list(self.running):
            if not sequence.ready or self._can_run(sequence):
                continue
            if not self.pool.available:
                self._make_room()
                if self.pool.available and sequence in self.running:
                    sequence.table.append(self.pool.allocate())
                return False
            sequence.table.append(self.pool.allocate())
        return True

    def _make_room(self) -> None:
        """Sends the youngest sequence back to the queue. One with a step in flight holds off until that is back."""
        youngest = self.running[-1]
        if len(self.running) == 1 and not youngest.steps_in_flight:
            self.end(youngest, self._no_room())
        elif not youngest.steps_in_flight:
            self._evict(youngest)
            self.waiting.appendleft(youngest)
            self._stats.preemptions += 1

    def _no_room(self) -> DeviceError:
        return DeviceError(f"The device has memory for only {self.pool.limit * PAGE_TOKENS} tokens of context.")

    def _admit(self, plan: Plan) -> None:
        for sequence in list(self.waiting):
            if len(self.running) >= MAX_OUTPUTS:
                return
            if pages_for(sequence.length) > self.pool.limit:
                self.end(sequence, self._no_room())
                continue
            if self.cache.is_on_its_way(sequence, self.running):
                continue
            if not self.cache.admit(sequence, self.running, plan.copies):
                return
            self.waiting.remove(sequence)
            self.running.append(sequence)
            if sequence.cached is None:
                sequence.cached = sequence.computed
                self._stats.prompt_tokens += sequence.prompt_length
                self._stats.cached_tokens += sequence.cached
                sequence.emit(Prefill(sequence.cached, sequence.prompt_length, sequence.cached))

    def _schedule(self, plan: Plan, sequence: Sequence, count: int) -> None:
        draws = sequence.scheduled + count == sequence.length < sequence.max_length
        pages = [page.index for page in sequence.table[: pages_for(sequence.scheduled + count)]]
        state = sequence.state.index if sequence.state else 0
        segment = Segment(sequence.next_tokens(count), sequence.scheduled, pages, int(draws), state)
        if draws:
            plan.draws.append(sequence.sampler.draw(next(self._cells), sequence.pending_cells))
            sequence.pending_cells.append(plan.draws[-1].cell)
        plan.sequences.append(sequence)
        plan.segments.append(segment)
        sequence.scheduled += count
        sequence.steps_in_flight += 1
        if sequence.state:
            sequence.state.written = max(sequence.state.written, sequence.scheduled)

    def _take(self, sequence: Sequence, segment: Segment, drawn: Drawn | None) -> None:
        if drawn is not None and drawn.token == NOT_A_NUMBER:
            self.end(sequence, DeviceError("The model's output is not a number; its file may be damaged."))
            return
        end = segment.start + len(segment.tokens)
        # A step that ran ahead of the sequence's end is rolled back by leaving it out.
        if segment.start == sequence.computed and end <= len(sequence.tokens):
            self.cache.commit(sequence, end)
        if sequence.ended:
            return
        if end <= sequence.prompt_length == len(sequence.tokens):
            sequence.emit(Prefill(end, sequence.prompt_length, sequence.cached or 0))
        if drawn is not None:
            self._append(sequence, drawn)
        elif end == sequence.max_length:
            self.end(sequence, sequence.at_max_length)

    def _append(self, sequence: Sequence, drawn: Drawn) -> None:
        if drawn.token == NOTHING_ALLOWED:
            self.end(sequence, RequestError("The model has no token that continues the required format."))
            return
        sequence.pending_cells.popleft()
        sequence.tokens.append(drawn.token)
        self._stats.generated_tokens += 1
        sequence.emit(Token(drawn.token, drawn.logprob, drawn.top))
        try:
            sequence.sampler.accept(drawn.token)
        except Exception as error:  # noqa: BLE001 - a failing constraint must harm no other request
            self.end(sequence, error)
        if drawn.token in sequence.request.end_tokens:
            self.end(sequence, Finish("end_token"))
        elif len(sequence.tokens) == sequence.max_length:
            self.end(sequence, sequence.at_max_length)

    def _evict(self, sequence: Sequence) -> None:
        self.cache.release(sequence)
        self.running.remove(sequence)
