"""Lowers matrix products and embedding lookups."""

from dataclasses import dataclass, replace

from shaderlm.backends.webgpu.context import Context
from shaderlm.backends.webgpu.device import OFFSET_ALIGNMENT, UNIFORM_BYTES, WORKGROUP_BYTES
from shaderlm.backends.webgpu.epilogue import Epilogue, bind_target, lower_epilogue
from shaderlm.backends.webgpu.launch import Launch, LaunchBuilder, ceil_div
from shaderlm.backends.webgpu.shapes import Matvec, ProductShape, role_of
from shaderlm.backends.webgpu.weights import Part
from shaderlm.graph import ops
from shaderlm.graph.fusion import Branch, Projection
from shaderlm.graph.memory import row_stride
from shaderlm.weights.formats import FORMATS, UNIT
from shaderlm.weights.model_file import TensorInfo


@dataclass(frozen=True)
class Matrix:
    """Parameters of `matrix.wgsl`."""

    name: str
    format: str
    planes: tuple[tuple[str, int], ...]
    first_row: int
    rows: int
    units: int  # in a row


@dataclass(frozen=True)
class Product:
    """A branch of a projection, which takes the workgroups below `end_block` that earlier ones left."""

    matrices: tuple[Matrix, ...]
    epilogue: Epilogue
    pairs: int  # of output columns, for each thread
    first_block: int
    end_block: int


def _bind_matrix(builder: LaunchBuilder, tensor: TensorInfo, part: Part, index: int) -> Matrix:
    name = builder.bind(f"weights{index}", part.buffer, "read", "vec4u")
    fields = (field for field, _ in FORMATS[tensor.type].fields)
    planes = (*zip(fields, part.planes, strict=True), ("codebook", part.codebook))
    return Matrix(name, tensor.type.lower(), planes, part.first_row, part.rows, ceil_div(tensor.shape[-1], UNIT))


def _tensors(branch: Branch) -> list[TensorInfo]:
    return [source.op.weight for source in branch.sources if isinstance(source.op, ops.Linear)]


def lower_embed(node: ops.Node, table: TensorInfo, context: Context) -> list[Launch]:
    launches = []
    for part in context.weights.matrices[table]:
        builder = context.builder()
        builder.bind("cells", context.cells, "read", "i32")
        builder.bind("output", context.values[node], "write", "vec4f")
        matrix = _bind_matrix(builder, table, part, 0)
        blocks = ceil_div(matrix.units, 32)
        launches.append(builder.launch("embed", blocks, context.rows, matrix=matrix, quads=row_stride(node.width) // 4))
    return launches


def lower_projection(group: Projection, context: Context) -> list[Launch]:
    """One launch, unless the matrix is split (fusion leaves it alone in its group) or the input is read in windows."""
    shape = _fit(context.shapes.products[role_of(context.rows)], group, context)
    parts = range(len(context.weights.matrices[_tensors(group.branches[0])[0]]))
    launches = [_lower_part(group, part, shape, context) for part in parts]
    if not (isinstance(shape, Matvec) and shape.uniform_input):
        return launches
    windows = range(ceil_div(context.rows, shape.tokens))
    return [_in_window(launch, window, context) for launch in launches for window in windows]


def _in_window(launch: Launch, window: int, context: Context) -> Launch:
    """The same kernel on a later tile of tokens. A uniform binding is too small for more than one."""
    buffers = dict(zip((binding.name for binding in launch.kernel.bindings), launch.buffers, strict=True))
    buffers["input"] = buffers["input"].view(window * buffers["input"].size, buffers["input"].size)
    buffers["window"] = context.numbers.view(window * OFFSET_ALIGNMENT, 16)
    return replace(launch, buffers=tuple(buffers.values()), grid=(launch.grid[0], 1, launch.grid[2]))


def _lower_part(group: Projection, part: int, shape: ProductShape, context: Context) -> Launch:
    builder = context.builder()
    for branch in group.branches:
        bind_target(builder, branch, context)
    quads = row_stride(group.input.width) // 4
    windowed = isinstance(shape, Matvec) and shape.uniform_input
    if windowed:
        window = context.values[group.input].view(0, 16 * shape.tokens * quads)
        builder.bind("input", window, "uniform", f"array<vec4f, {shape.tokens * quads}>")
        builder.bind("window", context.numbers, "uniform", "u32")
    else:
        builder.bind("input", context.values[group.input], "read", "vec4f")
    if group.norm_weight is not None:
        buffer = context.weights.vectors[group.norm_weight.tensor]
        if windowed:
            builder.bind("norm_weight", buffer, "uniform", f"array<vec4f, {quads}>")
        else:
            builder.bind("norm_weight", buffer, "read", "vec4f")

    products: list[Product] = []
    parts: list[Part] = []
    for branch in group.branches:
        matrices = []
        for tensor in _tensors(branch):
            parts.append(context.weights.matrices[tensor][part])
            matrices.append(_bind_matrix(builder, tensor, parts[-1], len(parts)))
        pairs, block_pairs = _pairs(shape)
        first = products[-1].end_block if products else 0
        end = first + ceil_div(matrices[0].rows, 2 * block_pairs)
        products.append(Product(tuple(matrices), lower_epilogue(builder, branch, context), pairs, first, end))
    template = "matvec" if isinstance(shape, Matvec) else "matmul"
    sizes = "+".join(f"{matrix.rows} {matrix.format}" for product in products for matrix in product.matrices)
    return builder.launch(
        template,
        products[-1].end_block,
        ceil_div(context.rows, shape.tokens),
        label=f"{template} {group.input.width} x {sizes}",
        features=shape.features,
        weight_bytes=sum(part.buffer.size for part in parts),
        shape=shape,
        windowed=windowed,
        products=tuple(products),
        width=group.input.width,
        epsilon=group.norm.epsilon if group.norm else None,
        row_count=context.row_count,
    )


def _pairs(shape: ProductShape) -> tuple[int, int]:
    """Pairs of output columns for each thread, and for each workgroup."""
    if isinstance(shape, Matvec):
        return shape.rows // 2, shape.rows // 2 * shape.teams
    return shape.thread_rows // 2, shape.rows // 2


def _fit(shape: ProductShape, group: Projection, context: Context) -> ProductShape:
    """Narrows a matvec to the bucket's tokens, to the length of the rows and to the device's limits."""
    if not isinstance(shape, Matvec):
        return shape
    tokens = min(shape.tokens, context.rows)
    if shape.uniform_input:
        row_bytes = 4 * row_stride(group.input.width)
        window = next((count for count in (tokens, tokens // 2) if count * row_bytes <= UNIFORM_BYTES), 0)
        if window and (window == context.rows or window * row_bytes % OFFSET_ALIGNMENT == 0):
            tokens = window
        else:
            shape = replace(shape, uniform_input=False)
    slices = min(shape.slices, ceil_div(group.input.width, UNIT * shape.lanes))
    matrices = max(len(branch.sources) for branch in group.branches)
    sums = tokens * (shape.rows * matrices + 1)
    writers = shape.teams * (1 if shape.subgroups else shape.lanes)
    return replace(shape, tokens=tokens, slices=max(1, min(slices, WORKGROUP_BYTES // (4 * sums * writers))))
