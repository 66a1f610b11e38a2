"""Arrivals, steps, cancellations, evictions and preemptions in any order, with no device.

The back end is made of integers. A cache slot holds a hash of the tokens up to its own, and a draw depends on every
slot of its page table, so a page that is wrongly shared, reused or copied gives an error or a wrong reply.
"""

import asyncio
import zlib
from collections import Counter, deque
from itertools import accumulate
from unittest import mock

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from shaderlm.backends.backend import DeviceInfo
from shaderlm.engine.footprint import memory_needed
from shaderlm.engine.generator import start_generator
from shaderlm.engine.options import EngineOptions
from shaderlm.engine.requests import GenerationRequest
from shaderlm.graph.step import PAGE_TOKENS, Drawn
from tests.engine.helpers import TINY, Reply, tiny_model

END_TOKENS = frozenset(range(4))
STEMS = [[9] * 70, [9] * 20 + [8] * 50, list(range(20, 90))]
seen = Counter()


def chain(state, token):
    return zlib.crc32(bytes([token]), state + 1) >> 1


def next_token(state):
    return state % TINY.vocab


def expected_reply(request, context):
    *_, state = accumulate(request.prompt, chain, initial=0)
    tokens = []
    while len(tokens) < min(request.max_tokens, context - len(request.prompt)):
        tokens.append(next_token(state))
        state = chain(state, tokens[-1])
        if tokens[-1] in request.end_tokens:
            break
    return tokens


class IntegerBackend:
    """Steps take effect when they are submitted, and come back when the test says so."""

    device = DeviceInfo("cpu", "integers", software=True)
    memory_bytes = 0

    def __init__(self, step_tokens, ahead, interruptible):
        self.step_tokens, self.ahead, self.interruptible = step_tokens, ahead, interruptible
        self.pages, self.cells, self.gates = [], {}, deque()

    def steps_ahead(self):
        return self.ahead

    async def reserve(self, pages):
        self.pages += [[None] * PAGE_TOKENS for _ in range(pages - len(self.pages))]

    def copy_page(self, source, target):
        seen["copies"] += 1
        self.pages[target] = list(self.pages[source])

    async def submit(self, step, abandoned):
        assert step.token_count <= self.step_tokens + len(step.segments)
        users = Counter(page for segment in step.segments for page in segment.pages)
        written = [page for segment in step.segments for page in segment.pages[segment.start // PAGE_TOKENS :]]
        assert all(users[page] == 1 for page in written), "a page is written while another sequence has it"
        seen["shared pages"] += max(users.values()) > 1
        if self.interruptible:
            await self._gate(None)
            if abandoned():
                seen["abandoned steps"] += 1
                for segment in step.segments:
                    self._write(segment, [None] * len(segment.tokens))
                return None
        states = [self._compute(segment) for segment in step.segments]
        tokens = [next_token(state) for state, part in zip(states, step.segments, strict=True) if part.outputs]
        self.cells.update(zip([draw.cell for draw in step.draws], tokens, strict=True))
        return self._gate([Drawn(token) for token in tokens])

    def close(self):
        pass

    def _gate(self, result):
        self.gates.append((asyncio.get_running_loop().create_future(), result))
        return self.gates[-1][0]

    def _compute(self, segment):
        state = 0
        for slot in [slot for page in segment.pages for slot in self.pages[page]][: segment.start]:
            assert slot is not None and slot[1] == chain(state, slot[0]), "a slot holds another sequence's token"
            state = slot[1]
        tokens = [self.cells[~token] if token < 0 else token for token in segment.tokens]
        _, *states = accumulate(tokens, chain, initial=state)
        self._write(segment, list(zip(tokens, states, strict=True)))
        return states[-1]

    def _write(self, segment, slots):
        for position, slot in enumerate(slots, segment.start):
            self.pages[segment.pages[position // PAGE_TOKENS]][position % PAGE_TOKENS] = slot


class AllowsAll:
    """A constraint keeps its sequence from running ahead."""

    def allowed(self):
        return None

    def advance(self, token):
        pass


class Serving(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self.generator, self.readers, self.cancelled = None, [], []

    @initialize(
        pages=st.integers(6, 14), step_tokens=st.sampled_from([5, 16, 64]), ahead=st.integers(1, 4), cut=st.booleans()
    )
    def load(self, pages, step_tokens, ahead, cut):
        self.backend, self.pages = IntegerBackend(step_tokens, ahead, cut), pages
        file = self.runner.run(tiny_model())
        options = EngineOptions("cpu", gpu_memory=memory_needed(file, pages * PAGE_TOKENS))
        with mock.patch("shaderlm.engine.generator.load_backend", mock.AsyncMock(return_value=self.backend)):
            self.generator = self.runner.run(start_generator(file, options))

    def settle(self, action=lambda: None):
        async def act():
            action()
            while asyncio.get_running_loop()._ready:  # until everything waits for a step
                await asyncio.sleep(0)

        self.runner.get_loop().run_until_complete(act())

    def send(self, prompt, max_tokens, **fields):
        def begin():
            prompt_that_fits = prompt[: self.generator.context_size - 1]
            reply = Reply(self.generator, GenerationRequest(prompt_that_fits, max_tokens, **fields))
            self.readers.append((reply, asyncio.ensure_future(reply)))

        self.settle(begin)

    def open_replies(self):
        return [reply for reply, reading in self.readers if not reading.done()]

    @rule(
        stem=st.sampled_from(STEMS),
        kept=st.integers(0, 70),
        last=st.integers(0, 9),
        max_tokens=st.integers(0, 40),
        end_tokens=st.sampled_from([frozenset(), END_TOKENS]),
        constraint=st.sampled_from([None, AllowsAll()]),
    )
    def arrive(self, stem, kept, last, max_tokens, end_tokens, constraint):
        self.send([*stem[:kept], last], max_tokens, end_tokens=end_tokens, constraint=constraint)

    @precondition(lambda self: self.readers)
    @rule(data=st.data(), dropped=st.integers(0, 20), added=st.lists(st.integers(0, 2), min_size=1, max_size=3))
    def take_another_turn(self, data, dropped, added):
        earlier, _ = self.readers[data.draw(st.integers(0, len(self.readers) - 1))]
        history = [*earlier.request.prompt, *earlier.tokens]
        self.send(history[: max(len(history) - dropped, 0)] + added, 20, end_tokens=END_TOKENS)

    @rule(share=st.floats(0.3, 1))
    def evict(self, share):
        """A prompt that shares nothing takes the room of what is cached."""
        self.send([len(self.readers) % TINY.vocab] * int(share * self.generator.context_size), 0)

    @rule(streams=st.integers(2, 4))
    def preempt(self, streams):
        """Each of these fits at first, and together they outgrow the cache."""
        for stream in range(streams):
            self.send([stream + 10] * 14, self.generator.context_size // streams)

    @precondition(lambda self: self.backend.gates)
    @rule(count=st.sampled_from([1, 1, 2, 5, 30]))
    def step(self, count):
        for _ in range(count):
            if self.backend.gates:
                gate, result = self.backend.gates.popleft()
                gate.set_result(result)
                self.settle()

    @precondition(lambda self: self.open_replies())
    @rule(data=st.data())
    def cancel(self, data):
        candidates = self.open_replies()
        self.cancelled.append(candidates[data.draw(st.integers(0, len(candidates) - 1))].generation)
        self.settle(self.cancelled[-1].cancel)

    @invariant()
    def nobody_fails_or_waits_for_nothing(self):
        for _, reading in self.readers:
            if reading.done():
                reading.result()
        assert self.backend.gates or not self.open_replies()

    @invariant()
    def pages_are_accounted_for(self):
        stats = self.generator.stats()
        assert stats.pages_used + stats.pages_cached <= len(self.backend.pages) <= self.pages
        if not self.backend.gates:
            assert (stats.pages_used, stats.running, stats.waiting) == (0, 0, 0)

    def teardown(self):
        try:
            if self.generator is not None:
                self.finish_and_check()
        finally:
            self.runner.close()

    def finish_and_check(self):
        self.step(20_000)
        self.send([77] * self.generator.context_size, 1)  # needs every page, so none may have leaked
        self.step(1000)
        assert not self.open_replies()
        self.nobody_fails_or_waits_for_nothing()
        self.pages_are_accounted_for()
        for reply, _ in self.readers:
            expected = expected_reply(reply.request, self.generator.context_size)
            assert reply.tokens == (expected[: len(reply.tokens)] if reply.generation in self.cancelled else expected)
            assert reply.reason or reply.generation in self.cancelled
        stats = self.generator.stats()
        seen.update(preemptions=stats.preemptions, hits=stats.cached_tokens, cancellations=len(self.cancelled))


def test_no_page_is_leaked_or_wrongly_shared():
    limits = settings(
        max_examples=80,
        stateful_step_count=40,
        deadline=None,
        derandomize=True,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Serving, settings=limits)
    assert len(seen) == 6 and min(seen.values()) >= 5, f"too little was exercised: {seen}"
