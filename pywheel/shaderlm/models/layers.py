"""The layers that families share, over GGUF's tensor names."""

import math

from shaderlm.graph.builder import Graph, GraphBuilder
from shaderlm.graph.ops import ActivationKind, KeyValueCache, Node
from shaderlm.graph.rotary import Rotary, Yarn
from shaderlm.models.checkpoint import Checkpoint


class Layers:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.graph = GraphBuilder()
        self.count = checkpoint.count("block_count")
        self.width = checkpoint.count("embedding_length")
        self.heads = checkpoint.count("attention.head_count")
        self.cache_heads = checkpoint.count("attention.head_count_kv", self.heads)
        self.head_size = checkpoint.count("attention.key_length", self.width // self.heads)
        self.epsilon = checkpoint.number("attention.layer_norm_rms_epsilon")
        if self.heads % self.cache_heads:
            raise checkpoint.error(f"{self.heads} query heads cannot share {self.cache_heads} key heads evenly")
        if self.head_size % 4:
            raise checkpoint.error(f"the head size {self.head_size} is not a multiple of 4")
        self._embeddings = checkpoint.tensor("token_embd.weight", None, self.width)

    def embed(self) -> Node:
        return self.graph.embed(self._embeddings)

    def linear(self, x: Node, name: str, width: int | None = None) -> Node:
        y = self.graph.linear(x, self.checkpoint.tensor(f"{name}.weight", width, x.width))
        if self.checkpoint.has(f"{name}.bias"):
            y = self.graph.add(y, self.graph.vector(self.checkpoint.tensor(f"{name}.bias", y.width)))
        return y

    def norm(self, x: Node, name: str, group: int | None = None) -> Node:
        weight = self.checkpoint.tensor(f"{name}.weight", group or x.width)
        return self.graph.multiply(self.graph.rms_norm(x, self.epsilon, group), self.graph.vector(weight))

    def rotary(self, *, split_halves: bool) -> Rotary:
        checkpoint = self.checkpoint
        rotated = checkpoint.count("rope.dimension_count", self.head_size)
        base = checkpoint.number("rope.freq_base", 10000.0)
        if rotated % 2 or rotated > self.head_size or base <= 1:
            raise checkpoint.error(f"cannot rotate {rotated} of a head's {self.head_size} columns with base {base}")
        kind = checkpoint.setting("rope.scaling.type", "linear")
        if kind not in ("none", "linear", "yarn"):
            raise checkpoint.error(f"the RoPE scaling {kind!r} is not supported")
        factor = checkpoint.number("rope.scaling.factor", checkpoint.number("rope.scale_linear", 1.0))
        stretch = factor if factor and kind != "none" else 1.0
        yarn, magnitude = None, checkpoint.number("rope.scaling.attn_factor", 1.0)
        if kind == "yarn":
            yarn = Yarn(checkpoint.count("rope.scaling.original_context_length", checkpoint.count("context_length")))
            magnitude *= 1 + 0.1 * math.log(stretch)
        divisors = checkpoint.tensor("rope_freqs.weight", rotated // 2) if checkpoint.has("rope_freqs.weight") else None
        return Rotary(self.head_size, rotated, base, split_halves, stretch, yarn, magnitude, divisors)

    def attention(self, x: Node, layer: int, rotary: Rotary, *, head_norms: bool = False) -> Node:
        block = f"blk.{layer}"
        cache = KeyValueCache(layer, self.cache_heads, self.head_size)
        queries = self.linear(x, f"{block}.attn_q", self.heads * self.head_size)
        keys = self.linear(x, f"{block}.attn_k", cache.width)
        values = self.linear(x, f"{block}.attn_v", cache.width)
        if head_norms:
            queries = self.norm(queries, f"{block}.attn_q_norm", self.head_size)
            keys = self.norm(keys, f"{block}.attn_k_norm", self.head_size)
        queries = self.graph.rope(queries, rotary)
        self.graph.store(cache, self.graph.rope(keys, rotary), values)
        mixed = self.graph.attention(queries, cache, self.head_size**-0.5)
        return self.linear(mixed, f"{block}.attn_output", self.width)

    def feed_forward(self, x: Node, layer: int, activation: ActivationKind = "silu") -> Node:
        gate = self.graph.activation(self.linear(x, f"blk.{layer}.ffn_gate"), activation)
        up = self.linear(x, f"blk.{layer}.ffn_up", gate.width)
        return self.linear(self.graph.multiply(gate, up), f"blk.{layer}.ffn_down", self.width)

    def logits(self, x: Node) -> Node:
        x = self.norm(self.graph.output_rows(x), "output_norm")
        if self.checkpoint.has("output.weight"):
            return self.linear(x, "output", self._embeddings.rows)
        return self.graph.linear(x, self._embeddings)

    def decoder(self, rotary: Rotary, *, head_norms: bool = False) -> Graph:
        """The plain stack: a norm before each attention and each feed-forward block, and a residual around it."""
        x = self.embed()
        for layer in range(self.count):
            normed = self.norm(x, f"blk.{layer}.attn_norm")
            x = self.graph.add(x, self.attention(normed, layer, rotary, head_norms=head_norms))
            x = self.graph.add(x, self.feed_forward(self.norm(x, f"blk.{layer}.ffn_norm"), layer))
        self.logits(x)
        return self.graph.finish()
