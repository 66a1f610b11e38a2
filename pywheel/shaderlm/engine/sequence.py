"""One request's state in the scheduler."""

from collections import deque
from collections.abc import Callable

from shaderlm.engine.pages import Page
from shaderlm.engine.requests import Finish, GenerationRequest, TokenEvent
from shaderlm.engine.sampling import Sampler
from shaderlm.engine.states import State
from shaderlm.graph.step import token_in_cell

Listener = Callable[[TokenEvent | Exception], None]


class Sequence:
    def __init__(self, request: GenerationRequest, context_size: int, listener: Listener) -> None:
        self.request = request
        self.emit = listener
        self.sampler = Sampler(request)
        self.tokens = list(request.prompt)
        self.prompt_length = len(self.tokens)
        self.pending_cells: deque[int] = deque()  # hold the tokens that follow `tokens`, drawn but not yet read
        self.table: list[Page] = []
        self.state: State | None = None
        forks = (self.prompt_length - 1,) if request.forks is None else request.forks
        self.forks = sorted({fork for fork in forks if 0 < fork < self.prompt_length})
        self.checkpointed = 0  # forks up to here are dealt with
        self.scheduled = 0  # tokens whose keys and values are computed or on their way
        self.computed = 0
        self.cached: int | None = None  # prompt tokens found in the cache, once admitted
        self.steps_in_flight = 0
        self.ended = False
        wanted = None if request.max_tokens is None else self.prompt_length + request.max_tokens
        if wanted is not None and wanted <= context_size:
            self.max_length, self.at_max_length = wanted, Finish("max_tokens")
        else:
            self.max_length, self.at_max_length = context_size, Finish("context_full")

    @property
    def length(self) -> int:
        return len(self.tokens) + len(self.pending_cells)

    @property
    def ready(self) -> int:
        """How many tokens a step could take now."""
        if self.ended or (self.pending_cells and (self.length >= self.max_length or not self.sampler.runs_ahead)):
            return 0
        return self.length - self.scheduled

    @property
    def next_fork(self) -> int | None:
        return next((fork for fork in self.forks if fork > self.checkpointed), None)

    def next_tokens(self, count: int) -> list[int]:
        if self.pending_cells:
            return [token_in_cell(self.pending_cells[-1])]
        return self.tokens[self.scheduled : self.scheduled + count]
