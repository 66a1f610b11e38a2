"""Activation functions."""

from collections.abc import Callable

import numpy as np

from shaderlm.backends.numpy.attention import Floats
from shaderlm.graph.ops import ActivationKind


def sigmoid(x: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x), np.float32)


ACTIVATIONS: dict[ActivationKind, Callable[[Floats], Floats]] = {
    "silu": lambda x: x * sigmoid(x),
    "gelu": lambda x: x * sigmoid(np.asarray(1.5957691216 * (x + 0.044715 * x * x * x), np.float32)),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "softplus": lambda x: np.logaddexp(x, np.float32(0)),
}
