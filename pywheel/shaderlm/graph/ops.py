"""The op vocabulary. Every value is a float32 matrix with one row per token."""

from dataclasses import dataclass
from typing import Literal

from shaderlm.graph.rotary import Rotary
from shaderlm.weights.model_file import TensorInfo


@dataclass(frozen=True)
class KeyValueCache:
    """One layer's keys and values."""

    layer: int
    heads: int
    head_size: int

    @property
    def width(self) -> int:
        return self.heads * self.head_size


@dataclass(frozen=True)
class Embed:
    """The table's row for each token."""

    table: TensorInfo


@dataclass(frozen=True)
class Vector:
    """A norm weight or a bias: the same for every token, and repeated to the width of what it meets."""

    tensor: TensorInfo


@dataclass(frozen=True)
class Linear:
    weight: TensorInfo


@dataclass(frozen=True)
class RmsNorm:
    """Scales each run of `group` columns to a root mean square of one."""

    epsilon: float
    group: int


@dataclass(frozen=True)
class Add:
    pass


@dataclass(frozen=True)
class Multiply:
    pass


@dataclass(frozen=True)
class Scale:
    factor: float


ActivationKind = Literal["silu", "gelu", "sigmoid", "tanh"]


@dataclass(frozen=True)
class Activation:
    kind: ActivationKind  # GELU is the tanh approximation


@dataclass(frozen=True)
class Rope:
    """Rotates pairs of each head's columns.

    Each pair lands in adjacent columns, wherever it came from. Queries and keys are reordered alike, so their
    products do not change, and a kernel can store a pair as one word.
    """

    rotary: Rotary


@dataclass(frozen=True)
class Store:
    """Writes each token's keys or values to its slot in the cache. It has no value of its own."""

    cache: KeyValueCache
    part: Literal["keys", "values"]


@dataclass(frozen=True)
class Attention:
    """Causal attention of the input's query heads over their sequence's cache, which holds this step's tokens too."""

    cache: KeyValueCache
    scale: float
    window: int | None = None  # how many tokens a query sees, itself included


@dataclass(frozen=True)
class OutputRows:
    """Keeps the rows whose output the step asks for."""


Elementwise = Add | Multiply | Scale | Activation
Op = Embed | Vector | Linear | RmsNorm | Elementwise | Rope | Store | Attention | OutputRows


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Op
    inputs: tuple["Node", ...]
    width: int

    def __repr__(self) -> str:
        return f"{type(self.op).__name__}[{self.width}]"
