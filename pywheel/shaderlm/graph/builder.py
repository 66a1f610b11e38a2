"""Building a graph: the calls that a model file makes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from shaderlm.graph import ops
from shaderlm.graph.ops import KeyValueCache, Node
from shaderlm.graph.rotary import Rotary
from shaderlm.weights.model_file import TensorInfo


@dataclass(frozen=True, eq=False)
class Graph:
    """`body` runs on every token of a step. `head` runs on the rows whose output is asked for, and ends in it."""

    body: tuple[Node, ...]
    head: tuple[Node, ...]

    @property
    def hidden(self) -> Node:
        return self.head[0].inputs[0]

    @property
    def output(self) -> Node:
        return self.head[-1]

    def ops(self) -> Iterator[ops.Op]:
        return (node.op for node in self.body + self.head)

    @cached_property
    def matrices(self) -> tuple[TensorInfo, ...]:
        tables = [op.table for op in self.ops() if isinstance(op, ops.Embed)]
        return tuple(dict.fromkeys(tables + [op.weight for op in self.ops() if isinstance(op, ops.Linear)]))

    @cached_property
    def vectors(self) -> tuple[TensorInfo, ...]:
        return tuple(dict.fromkeys(op.tensor for op in self.ops() if isinstance(op, ops.Vector)))

    @cached_property
    def caches(self) -> tuple[KeyValueCache, ...]:
        return tuple(dict.fromkeys(op.cache for op in self.ops() if isinstance(op, ops.Store)))

    @cached_property
    def rotaries(self) -> tuple[Rotary, ...]:
        return tuple(dict.fromkeys(op.rotary for op in self.ops() if isinstance(op, ops.Rope)))


class GraphBuilder:
    def __init__(self) -> None:
        self._nodes: list[Node] = []

    def _add(self, op: ops.Op, width: int, *inputs: Node) -> Node:
        self._nodes.append(Node(op, inputs, width))
        return self._nodes[-1]

    def embed(self, table: TensorInfo) -> Node:
        return self._add(ops.Embed(table), table.shape[-1])

    def vector(self, tensor: TensorInfo) -> Node:
        return self._add(ops.Vector(tensor), tensor.shape[-1])

    def linear(self, x: Node, weight: TensorInfo) -> Node:
        return self._add(ops.Linear(weight), weight.rows, x)

    def rms_norm(self, x: Node, epsilon: float, group: int | None = None) -> Node:
        return self._add(ops.RmsNorm(epsilon, group or x.width), x.width, x)

    def add(self, x: Node, y: Node) -> Node:
        return self._add(ops.Add(), max(x.width, y.width), x, y)

    def multiply(self, x: Node, y: Node) -> Node:
        return self._add(ops.Multiply(), max(x.width, y.width), x, y)

    def scale(self, x: Node, factor: float) -> Node:
        return self._add(ops.Scale(factor), x.width, x)

    def activation(self, x: Node, kind: ops.ActivationKind) -> Node:
        return self._add(ops.Activation(kind), x.width, x)

    def rope(self, x: Node, rotary: Rotary) -> Node:
        return self._add(ops.Rope(rotary), x.width, x)

    def store(self, cache: KeyValueCache, keys: Node, values: Node) -> None:
        self._add(ops.Store(cache, "keys"), cache.width, keys)
        self._add(ops.Store(cache, "values"), cache.width, values)

    def attention(self, queries: Node, cache: KeyValueCache, scale: float, window: int | None = None) -> Node:
        return self._add(ops.Attention(cache, scale, window), queries.width, queries)

    def output_rows(self, x: Node) -> Node:
        """Ends the body. What follows can use only this node."""
        return self._add(ops.OutputRows(), x.width, x)

    def finish(self) -> Graph:
        """The graph whose output is the node added last."""
        split = next(index for index, node in enumerate(self._nodes) if isinstance(node.op, ops.OutputRows))
        return Graph(tuple(self._nodes[:split]), tuple(self._nodes[split:]))
