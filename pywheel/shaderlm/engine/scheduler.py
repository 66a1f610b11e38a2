"""Decides what each step computes. Plain Python over integers: it never touches a device."""

import itertools
from collections import deque
from dataclasses import dataclass, field

from shaderlm.engine.pages import PagePool, pages_for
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
    """A step and whom it serves. The page copies come first, and must happen even if the step does not."""

    copies: list[tuple[int, int]] = field(default_factory=list)
    sequences: list[Sequence] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    draws: list[Draw] = field(default_factory=list)

    @property
    def step(self) -> Step:
        return Step(self.segments, self.draws)

    def abandoned(self) -> bool:
        return all(sequence.ended for sequence in self.sequences)


class Scheduler:
    def __init__(self, pool: PagePool, step_tokens: int, stats: EngineStats) -> None:
        self.pool = pool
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

    def pages_wanted(self) -> int:
        """No fewer pages than will exist after the next plan."""
        wanted = sum(pages_for(sequence.length) - len(sequence.table) for sequence in self.running if sequence.ready)
        for sequence in self.waiting if len(self.running) < MAX_OUTPUTS else ():
            wanted += pages_for(sequence.length)
        return max(self.pool.created, self.pool.used + self.pool.cached + wanted)

    def plan(self) -> Plan:
        """The next step, which is empty when nothing can run before a step in flight is back."""
        plan = Plan()
        if self._extend_tables():
            self._admit(plan)
        ready = sorted((sequence for sequence in self.running if self._can_run(sequence)), key=lambda s: s.ready)
        budget = self.step_tokens
        # Shortest first, each with an equal share of what is left: no one waits behind a long prompt.
        for index, sequence in enumerate(ready):
            count = min(sequence.ready, max(1, budget // (len(ready) - index)))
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
            match = self.pool.match(sequence.tokens[:-1])  # the last token is always computed, for its logits
            if self._prefix_is_on_its_way(sequence, len(match.shared)):
                continue
            own = pages_for(sequence.length) - len(match.shared)
            room_to_grow = len(self.running)  # or the newcomer would be preempted at once
            if own + sum(page.users == 0 for page in match.shared) + room_to_grow > self.pool.available:
                return
            self.pool.share(match.shared)
            sequence.table = match.shared + [self.pool.allocate() for _ in range(own)]
            # The source may just have been handed out again, but nothing overwrites it before the copy.
            if match.partial is not None and match.partial is not sequence.table[len(match.shared)]:
                plan.copies.append((match.partial.index, sequence.table[len(match.shared)].index))
            sequence.scheduled = sequence.computed = match.length
            self.waiting.remove(sequence)
            self.running.append(sequence)
            if sequence.cached is None:
                sequence.cached = match.length
                self._stats.prompt_tokens += sequence.prompt_length
                self._stats.cached_tokens += match.length
                sequence.emit(Prefill(match.length, sequence.prompt_length, match.length))

    def _prefix_is_on_its_way(self, sequence: Sequence, pages_cached: int) -> bool:
        """Whether a running sequence is about to compute the next page of this one, which can then share it."""
        end = (pages_cached + 1) * PAGE_TOKENS
        return end < sequence.length and any(
            not other.ended and other.computed < end and other.tokens[:end] == sequence.tokens[:end]
            for other in self.running
        )

    def _schedule(self, plan: Plan, sequence: Sequence, count: int) -> None:
        draws = sequence.scheduled + count == sequence.length < sequence.max_length
        pages = [page.index for page in sequence.table[: pages_for(sequence.scheduled + count)]]
        segment = Segment(sequence.next_tokens(count), sequence.scheduled, pages, outputs=int(draws))
        if draws:
            plan.draws.append(sequence.sampler.draw(next(self._cells), sequence.pending_cells))
            sequence.pending_cells.append(plan.draws[-1].cell)
        plan.sequences.append(sequence)
        plan.segments.append(segment)
        sequence.scheduled += count
        sequence.steps_in_flight += 1

    def _take(self, sequence: Sequence, segment: Segment, drawn: Drawn | None) -> None:
        if drawn is not None and drawn.token == NOT_A_NUMBER:
            self.end(sequence, DeviceError("The model's output is not a number; its file may be damaged."))
            return
        end = segment.start + len(segment.tokens)
        # A step that ran ahead of the sequence's end is rolled back by leaving it out.
        if segment.start == sequence.computed and end <= len(sequence.tokens):
            self._publish(sequence, range(sequence.computed // PAGE_TOKENS, end // PAGE_TOKENS), end)
            sequence.computed = end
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

    def _publish(self, sequence: Sequence, positions: range, end: int) -> None:
        for position in positions:
            start = position * PAGE_TOKENS
            self.pool.publish(sequence.table, position, sequence.tokens[start : min(start + PAGE_TOKENS, end)])

    def _evict(self, sequence: Sequence) -> None:
        computed = sequence.computed
        self._publish(sequence, range(computed // PAGE_TOKENS, pages_for(computed)), computed)
        self.pool.release(sequence.table)
        self.running.remove(sequence)
        sequence.table, sequence.scheduled, sequence.computed = [], 0, 0
