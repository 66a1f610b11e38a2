"""Qwen2, whose attention has biases, and Qwen3, which norms each query and key head instead."""

from shaderlm.graph.builder import Graph
from shaderlm.models.layers import Layers


def qwen2(layers: Layers) -> Graph:
    return layers.decoder(layers.rotary(split_halves=True))


def qwen3(layers: Layers) -> Graph:
    return layers.decoder(layers.rotary(split_halves=True), head_norms=True)
