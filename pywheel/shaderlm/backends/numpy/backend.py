"""Evaluates a graph node by node, on dequantized weights."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import assert_never

import numpy as np
from numpy.typing import NDArray

from shaderlm.backends.backend import DeviceInfo, never
from shaderlm.backends.numpy.attention import Floats, LayerCache, slots_of
from shaderlm.backends.numpy.sampler import draw_token
from shaderlm.errors import OutOfMemoryError
from shaderlm.graph import ops
from shaderlm.graph.builder import Graph
from shaderlm.graph.cache_layout import CacheType
from shaderlm.graph.rotary import Rotary, RotaryAngles, load_angles
from shaderlm.graph.step import CELLS, Drawn, Step
from shaderlm.progress import OnProgress, Progress, ignore_progress
from shaderlm.weights.formats import read_floats
from shaderlm.weights.model_file import TensorInfo

READ_BYTES = 4 << 20
STEP_TOKENS = 256
SECONDS_BETWEEN_PAUSES = 0.1


def _sigmoid(x: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x), np.float32)


ACTIVATIONS: dict[ops.ActivationKind, Callable[[Floats], Floats]] = {
    "silu": lambda x: x * _sigmoid(x),
    "gelu": lambda x: x * _sigmoid(np.float32(2 * (2 / np.pi) ** 0.5) * (x + np.float32(0.044715) * x * x * x)),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
}


class _Batch:
    """A step's tokens as arrays."""

    def __init__(self, step: Step, cells: NDArray[np.int32]) -> None:
        self.tokens = np.concatenate([segment.tokens for segment in step.segments])
        waiting = self.tokens < 0
        self.tokens[waiting] = np.maximum(cells[~self.tokens[waiting]], 0)
        self.sequence_slots = [slots_of(segment) for segment in step.segments]
        self.positions = np.concatenate([part.start + np.arange(len(part.tokens)) for part in step.segments])
        self.slots = np.concatenate(
            [slots[part.start :] for slots, part in zip(self.sequence_slots, step.segments, strict=True)]
        )
        self.boundaries = np.cumsum([len(segment.tokens) for segment in step.segments])[:-1]
        self.output_rows = step.output_rows()


class NumpyBackend:
    device = DeviceInfo("cpu", "NumPy", software=True)

    def __init__(self, graph: Graph, cache_type: CacheType = "f16", step_tokens: int | None = None) -> None:
        self.step_tokens = step_tokens or STEP_TOKENS
        self._graph = graph
        self._weights: dict[TensorInfo, Floats] = {}
        self._angles: dict[Rotary, RotaryAngles] = {}
        self._caches = {cache: LayerCache(cache, cache_type) for cache in graph.caches}
        self._last_reader = {source: node for node in graph.body + graph.head for source in node.inputs}
        self._cells = np.zeros(CELLS, np.int32)
        self._outputs = np.zeros((0, graph.output.width), np.float32)

    async def load(self, on_progress: OnProgress = ignore_progress) -> "NumpyBackend":
        tensors, weights = self._graph.matrices + self._graph.vectors, self._weights
        done, total = 0, sum(tensor.nbytes for tensor in tensors)
        for tensor in tensors:
            try:
                weights[tensor] = np.empty((tensor.rows, tensor.shape[-1]), np.float32)
            except MemoryError:
                raise OutOfMemoryError(f"{tensor.source.name}: the model does not fit in memory on the CPU") from None
            rows = max(1, READ_BYTES // tensor.row_bytes)
            for start in range(0, tensor.rows, rows):
                weights[tensor][start : start + rows] = await read_floats(tensor, start, min(start + rows, tensor.rows))
            done += tensor.nbytes
            on_progress(Progress("load", tensor.source.name, done, total))
        self._angles = {rotary: await load_angles(rotary) for rotary in self._graph.rotaries}
        return self

    @property
    def memory_bytes(self) -> int:
        arrays = [*self._weights.values(), *(cache.slots for cache in self._caches.values())]
        return sum(array.nbytes for array in arrays)

    def steps_ahead(self) -> int:
        return 1

    async def reserve(self, pages: int) -> None:
        try:
            for cache in self._caches.values():
                cache.reserve(pages)
        except MemoryError:
            raise OutOfMemoryError("There is not enough memory to grow the cache.") from None

    def copy_page(self, source: int, target: int) -> None:
        for cache in self._caches.values():
            cache.copy_page(source, target)

    async def submit(self, step: Step, abandoned: Callable[[], bool] = never) -> Awaitable[list[Drawn]] | None:
        batch = _Batch(step, self._cells)
        values: dict[ops.Node, Floats] = {}
        paused = time.monotonic()
        for node in self._graph.body + (self._graph.head if batch.output_rows else ()):
            with np.errstate(all="ignore"):  # the sampler reports logits that are not finite
                values[node] = self._evaluate(node, [values[source] for source in node.inputs], batch)
            for source in node.inputs:
                if self._last_reader[source] is node:
                    values.pop(source, None)
            if time.monotonic() - paused > SECONDS_BETWEEN_PAUSES:
                await asyncio.sleep(0)
                if abandoned():
                    return None
                paused = time.monotonic()
        self._outputs = values.get(self._graph.output, self._outputs[:0])
        drawn = [draw_token(self._outputs[row], draw, self._cells) for row, draw in enumerate(step.draws)]
        self._cells[[draw.cell for draw in step.draws]] = [result.token for result in drawn]
        return asyncio.ensure_future(asyncio.sleep(0, drawn))  # lets others run between steps

    async def read_outputs(self, rows: int) -> Floats:
        return self._outputs[:rows]

    def close(self) -> None:
        self._weights.clear()
        self._caches.clear()

    def _evaluate(self, node: ops.Node, inputs: list[Floats], batch: _Batch) -> Floats:
        x = inputs[0] if inputs else self._outputs
        match op := node.op:
            case ops.Embed():
                return self._weights[op.table][batch.tokens]
            case ops.Vector():
                return self._weights[op.tensor]
            case ops.Linear():
                return x @ self._weights[op.weight].T
            case ops.RmsNorm():
                groups = x.reshape(len(x), -1, op.group)
                mean_square = np.square(groups).mean(axis=-1, keepdims=True)
                return np.asarray(groups / np.sqrt(mean_square + np.float32(op.epsilon))).reshape(x.shape)
            case ops.Add() | ops.Multiply():
                period = min(value.shape[1] for value in inputs)
                a, b = (value.reshape(len(value), -1, period) for value in inputs)
                return (a + b if isinstance(op, ops.Add) else a * b).reshape(-1, node.width)
            case ops.Scale():
                return x * np.float32(op.factor)
            case ops.Activation():
                return ACTIVATIONS[op.kind](x)
            case ops.Rope():
                heads = x.reshape(len(x), -1, op.rotary.head_size).take(op.rotary.column_order(), axis=-1)
                turned = heads.view(np.complex64) * self._angles[op.rotary].at(batch.positions)[:, None]
                return turned.view(np.float32).reshape(x.shape)
            case ops.Store():
                self._caches[op.cache].store(batch.slots, op.part, x)
                return x
            case ops.Attention():
                sequences = zip(np.split(x, batch.boundaries), batch.sequence_slots, strict=True)
                return np.concatenate([self._caches[op.cache].attend(op, rows, slots) for rows, slots in sequences])
            case ops.OutputRows():
                return x[batch.output_rows]
            case _:
                assert_never(op)
