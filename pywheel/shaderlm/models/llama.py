"""Llama 2 and 3, SmolLM2 and Mistral."""

from shaderlm.graph.builder import Graph
from shaderlm.models.layers import Layers


def llama(layers: Layers) -> Graph:
    return layers.decoder(layers.rotary(split_halves=False))
