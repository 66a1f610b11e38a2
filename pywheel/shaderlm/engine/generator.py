"""Drives the scheduler's plans through a back end, and hands each request its events."""

import asyncio
import contextlib
import dataclasses
from collections import deque
from collections.abc import Awaitable, Callable

from shaderlm.backends.backend import Backend
from shaderlm.engine.devices import choose_adapter, load_backend
from shaderlm.engine.footprint import CacheSize, size_cache
from shaderlm.engine.options import EngineOptions
from shaderlm.engine.requests import Finish, GenerationRequest, TokenEvent
from shaderlm.engine.sampling import check_sampling
from shaderlm.engine.scheduler import Plan, Scheduler
from shaderlm.engine.sequence import Sequence
from shaderlm.engine.stats import EngineStats
from shaderlm.errors import ContextOverflowError, OutOfMemoryError, QueueFullError, RequestError, ShaderLMError
from shaderlm.graph.step import Drawn
from shaderlm.models.families import describe_model
from shaderlm.models.layers import Use
from shaderlm.progress import OnProgress, ignore_progress
from shaderlm.weights.model_file import ModelFile

FIRST_PAGES = 32
GROWTH = 1.5


class Generation:
    """One request's events. It raises the error that ended the request, if one did."""

    def __init__(self, request: GenerationRequest, context_size: int, cancel: Callable[[Sequence], None]) -> None:
        self._events: asyncio.Queue[TokenEvent | Exception | None] = asyncio.Queue()
        self.sequence = Sequence(request, context_size, self._events.put_nowait)
        self._cancel = cancel
        self._over = False

    def __aiter__(self) -> "Generation":
        return self

    async def __anext__(self) -> TokenEvent:
        event = None if self._over else await self._events.get()
        self._over = event is None or isinstance(event, Finish | Exception)
        if event is None:
            raise StopAsyncIteration
        if isinstance(event, Exception):
            raise event
        return event

    def cancel(self) -> None:
        self._cancel(self.sequence)
        self._over = True
        self._events.put_nowait(None)


class Generator:
    def __init__(
        self, backend: Backend, reload: Callable[[], Awaitable[Backend]], size: CacheSize, vocab: int, max_queue: int
    ) -> None:
        self.device = backend.device
        self.context_size = size.context
        self.vocab_size = vocab
        self.backend: Backend | None = backend  # None after a fault, until the next request loads it again
        self._reload = reload
        self._max_queue = max_queue
        self._stats = EngineStats()
        self._size = size
        self._scheduler = Scheduler(size.new_cache(), backend.step_tokens, self._stats)
        self._reserved_pages = self._reserved_states = 0
        self._task: asyncio.Task[None] | None = None
        self._closed = False

    def generate(self, request: GenerationRequest) -> Generation:
        self._check(request)
        generation = Generation(request, self.context_size, lambda sequence: self._scheduler.end(sequence))
        self._scheduler.add(generation.sequence)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        return generation

    def stats(self) -> EngineStats:
        scheduler = self._scheduler
        return dataclasses.replace(
            self._stats,
            running=len(scheduler.running),
            waiting=len(scheduler.waiting),
            pages_used=scheduler.pool.used,
            pages_cached=scheduler.pool.cached,
            pages_limit=scheduler.pool.limit,
            memory_bytes=self.backend.memory_bytes if self.backend else 0,
        )

    async def idle(self) -> None:
        """Waits until no step is in flight."""
        if self._task is not None:
            await asyncio.shield(self._task)

    async def close(self) -> None:
        self._closed = True
        if self._task is not None:
            self._task.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await self._task
            self._task = None
        self._fail_all(ShaderLMError("The model was closed."))

    def _check(self, request: GenerationRequest) -> None:
        if self._closed:
            raise ShaderLMError("The model was closed.")
        if not request.prompt:
            raise RequestError("The prompt is empty.", "prompt")
        if len(request.prompt) >= self.context_size:
            raise ContextOverflowError(len(request.prompt), self.context_size)
        if min(request.prompt) < 0 or max(request.prompt) >= self.vocab_size:
            raise RequestError(f"Token ids must be between 0 and {self.vocab_size - 1}.", "prompt")
        if (request.max_tokens or 0) < 0:
            raise RequestError("max_tokens must not be negative.", "max_tokens")
        check_sampling(request, self.vocab_size)
        if len(self._scheduler.waiting) >= self._max_queue:
            raise QueueFullError(f"The queue is full: {self._max_queue} requests are waiting.")

    async def _run(self) -> None:
        try:
            if self.backend is None:
                self.backend = await self._reload()
                self.device = self.backend.device
                self._stats.device_restarts += 1
            await self._serve(self.backend)
        except Exception as error:  # noqa: BLE001 - every open request must hear of it
            self._fail_all(error)

    async def _serve(self, backend: Backend) -> None:
        scheduler = self._scheduler
        in_flight: deque[asyncio.Task[None]] = deque()
        try:
            while scheduler.running or scheduler.waiting or in_flight:
                while in_flight and (in_flight[0].done() or len(in_flight) >= backend.steps_ahead()):
                    await in_flight.popleft()
                await self._grow_cache(backend)
                plan = scheduler.plan()
                for source, target in plan.copies.pages:
                    backend.copy_page(source, target)
                for source, target in plan.copies.states:
                    backend.copy_state(source, target)
                if plan.segments:
                    results = await backend.submit(plan.step, plan.abandoned)
                    self._stats.steps += 1
                    earlier = in_flight[-1] if in_flight else None
                    in_flight.append(asyncio.create_task(self._complete(plan, results, earlier)))
                elif in_flight:
                    await in_flight.popleft()
        finally:
            for task in in_flight:
                task.cancel()
                task.add_done_callback(lambda ended: ended.cancelled() or ended.exception())  # reported once already

    async def _complete(
        self, plan: Plan, results: Awaitable[list[Drawn]] | None, earlier: Awaitable[None] | None
    ) -> None:
        """Runs beside the loop, so that submitting a long step does not hold back the tokens of the one before."""
        drawn = None if results is None else await results
        if earlier is not None:
            await earlier
        self._scheduler.complete(plan, drawn)

    async def _grow_cache(self, backend: Backend) -> None:
        """Makes room for whatever the next plan may allocate. If memory runs out, the cache stays as it is."""
        pool, states = self._scheduler.pool, self._scheduler.cache.states
        while True:
            pages_wanted, states_wanted = self._scheduler.room_wanted()
            if pages_wanted > self._reserved_pages:
                generous = min(max(pages_wanted, int(self._reserved_pages * GROWTH), FIRST_PAGES), pool.limit)
                try:
                    await backend.reserve(generous)
                    self._reserved_pages = generous
                except OutOfMemoryError:
                    if not self._reserved_pages and generous <= FIRST_PAGES:
                        raise
                    pool.limit = (self._reserved_pages + generous) // 2
            elif states is not None and states_wanted > self._reserved_states:
                generous = min(max(states_wanted, int(self._reserved_states * GROWTH)), states.limit)
                try:
                    await backend.reserve(self._reserved_pages, generous)
                    self._reserved_states = generous
                except OutOfMemoryError:  # there is room for one, which came with the first pages
                    states.limit = max((self._reserved_states + generous) // 2, 1)
            else:
                return

    def _fail_all(self, error: Exception) -> None:
        """Ends every request and lets go of the device, whose state can no longer be trusted."""
        old = self._scheduler
        for sequence in [*old.waiting, *old.running]:
            old.end(sequence, error)
        self._scheduler = Scheduler(self._size.new_cache(), old.step_tokens, self._stats)
        self._reserved_pages = self._reserved_states = 0
        if self.backend is not None:
            self.backend.close()
            self.backend = None


async def start_generator(
    file: ModelFile, options: EngineOptions, on_progress: OnProgress = ignore_progress
) -> Generator:
    """The file must stay open, since a lost device is replaced by loading the weights again."""
    options.check()
    model = describe_model(file, Use(options.ctx_size))
    adapter = await choose_adapter(file.name, model.graph, options.device)
    size = size_cache(file.name, model, options, adapter.report if adapter else None)

    async def reload() -> Backend:
        fresh = await choose_adapter(file.name, model.graph, "gpu" if adapter else "cpu")
        return await load_backend(model.graph, fresh, options, ignore_progress)

    backend = await load_backend(model.graph, adapter, options, on_progress)
    return Generator(backend, reload, size, model.graph.output.width, options.max_queue)
