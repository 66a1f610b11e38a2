"""Lowers the layers that carry state from token to token."""

import math

from shaderlm.backends.webgpu.context import Context
from shaderlm.backends.webgpu.launch import Launch, ceil_div
from shaderlm.graph import ops


def lower_causal_conv(node: ops.Node, op: ops.CausalConv, context: Context) -> Launch:
    builder = context.builder(reads_tokens=True)
    builder.bind("input", context.values[node.inputs[0]], "read", "f32")
    builder.bind("taps", context.weights.vectors[op.taps], "read", "f32")
    builder.bind("state", context.buffers[op.state], "write", "f32")
    builder.bind("output", context.values[node], "write", "f32")
    blocks = ceil_div(node.width, 64)
    return builder.launch("causal_conv", blocks, context.rows, width=node.width, taps=op.taps.shape[1])


def lower_delta_rule(node: ops.Node, op: ops.DeltaRule, context: Context) -> Launch:
    builder = context.builder(reads_tokens=True)
    for name, source in zip(("input", "log_decay", "rate"), node.inputs, strict=True):
        builder.bind(name, context.values[source], "read", "vec4f" if name == "input" else "f32")
    builder.bind("state", context.buffers[op.state], "write", "vec4f")
    builder.bind("output", context.values[node], "write", "f32")
    threads = math.gcd(op.head_size, 32)  # few, since there are only a few thousand columns to spread over a GPU
    return builder.launch(
        "delta_rule",
        node.width // threads,
        context.rows,
        size=op.head_size,
        key_heads=op.key_heads,
        heads=node.width // op.head_size,
        epsilon=op.epsilon,
        threads=threads,
        parts=math.gcd(op.head_size // 4, 4) if context.shapes.cooperative else 1,
    )
