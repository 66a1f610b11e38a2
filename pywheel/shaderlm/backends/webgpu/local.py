"""Lowers the convolution and the attention that look a few rows back in their segment."""

from shaderlm.backends.webgpu.context import Context
from shaderlm.backends.webgpu.launch import Launch, ceil_div
from shaderlm.graph import ops


def lower_local_conv(node: ops.Node, op: ops.LocalConv, context: Context) -> Launch:
    builder = context.builder(reads_tokens=True)
    builder.bind("input", context.values[node.inputs[0]], "read", "f32")
    builder.bind("taps", context.weights.vectors[op.taps], "read", "f32")
    builder.bind("output", context.values[node], "write", "f32")
    return builder.launch("local_conv", ceil_div(node.width, 64), context.rows, width=node.width, taps=op.taps.shape[1])


def lower_local_attention(node: ops.Node, op: ops.LocalAttention, context: Context) -> Launch:
    builder = context.builder(reads_tokens=True)
    for name, source in zip(("queries", "keys", "values"), node.inputs, strict=True):
        builder.bind(name, context.values[source], "read", "vec4f")
    builder.bind("distances", context.weights.vectors[op.distances], "read", "vec4f")
    builder.bind("output", context.values[node], "write", "vec4f")
    heads = node.width // op.head_size
    return builder.launch(
        "local_attention",
        ceil_div(context.rows * heads, 64),
        heads=heads,
        quads=op.head_size // 4,
        window=op.distances.rows,
        cap=op.cap,
    )
