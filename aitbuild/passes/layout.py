"""Puts each anchor's operands in the type and the layout that the target's kernels read.

A layout is a copy between views, so the graph still means the same. A constant's copy moves to the
pack step, and an activation's usually fuses into the kernel that produces it.
"""

from aitbuild.formats.dtypes import FLOAT32, DType
from aitbuild.ir import ops, views
from aitbuild.ir.access import as_dense, as_rows
from aitbuild.ir.graph import LEAVES, Attention, Convolution, Graph, Matmul, Node, Slide, View, rewrite, with_args
from aitbuild.ir.index import ZERO, Index, ceil_div, combine, const, round_up
from aitbuild.manifest.target import CpuTarget, Target
from aitbuild.passes.constants import static_nodes

_MOST_CHECKED_TAPS = 30  # along all axes together: static/kernels/patches.h has one bit for each


def row_alignment(target: Target, dtype: DType) -> int:
    """In elements. The matrix units' kernels copy 16 bytes at a time."""
    return 16 // dtype.size if target.kind == "rocm" or (target.kind == "cuda" and dtype.is_half) else 1


def choose_layouts(graph: Graph, target: Target) -> Graph:
    tied = _tied_weights(graph)
    packed: dict[tuple[Node, DType], Node] = {}
    heirs: dict[Node, Node] = {}

    def in_rows(old: Node, node: Node, number: int) -> Node:
        rows = _in_rows(node.args[number], node.dtype, target)
        if not isinstance(old.args[number].base.op, LEAVES):  # a copy joins its producer's kernel, and so its layer
            heirs[rows.base] = old.args[number].base
        return rows

    def lay_out(old: Node, node: Node) -> Node:
        if isinstance(node.op, Attention):
            node = with_args(node, (*(in_rows(old, node, number) for number in range(3)), node.args[3]))
        elif isinstance(node.op, Matmul):
            b = packed.get((old.args[1], node.dtype)) or _packed(node.args[1], node.dtype, target)
            node = with_args(node, (in_rows(old, node, 0), b))
        elif isinstance(node.op, Convolution):
            node = _convolution(node, node.op, target)
        if (matmul := tied.get(old)) is None:
            return node
        operand = matmul.args[1]
        b = packed[operand, matmul.dtype] = _packed(
            node if operand is old else with_args(operand, (node,)), old.dtype, target
        )
        return views.view(b, old.shape, operand.op.inverse or ()) if isinstance(operand.op, View) else b

    return rewrite(graph, lay_out, heirs)


def _tied_weights(graph: Graph) -> dict[Node, Node]:
    """Weights that a matmul shares with other readers, which will then read its packed copy."""
    static = static_nodes(graph)
    tied: dict[Node, Node] = {}
    for node in graph.nodes:
        if isinstance(node.op, Matmul) and (b := node.args[1]) in static and b.dtype.name == node.dtype.name:
            rearranges = not isinstance(b.op, View) or (b.op.inverse is not None and b.args[0] is b.base)
            if rearranges and len(graph.users[b.base]) > 1:
                tied.setdefault(b.base, node)
    return tied


def _convolution(node: Node, op: Convolution, target: Target) -> Node:
    image, weights = node.args
    dtype = FLOAT32 if isinstance(target, CpuTarget) else node.dtype
    margins = [(ZERO, ZERO)] * image.rank
    if not checks_taps(op):
        for axis, (slide, size) in enumerate(zip(op.slides, op.space, strict=True), 1):
            beyond = slide.place(size - 1, slide.size - 1) + 1 - image.shape[axis]
            margins[axis] = const(slide.padding), combine("max", beyond, ZERO)
        op = Convolution(tuple(Slide(x.size, x.stride, 0, x.dilation) for x in op.slides), op.space, op.is_depthwise)
    if op.is_depthwise:
        weights = ops.copy(weights, dtype)
    else:
        (groups, depth, outputs), channels = weights.shape, image.shape[-1]
        margins[-1] = ZERO, round_up(channels, row_alignment(target, dtype)) - channels
        by_tap = views.reshape(views.transpose(weights), (groups, outputs, depth // channels, channels))
        by_tap = views.pad(by_tap, [(ZERO, ZERO)] * 3 + margins[-1:])
        weights = views.reshape(by_tap, (groups, outputs, by_tap.shape[2] * by_tap.shape[3]))
        weights = _packed(views.transpose(weights), node.dtype, target)
    image = views.pad(image, margins)
    if image.dtype.name != dtype.name or as_dense(image) is None:
        image = ops.copy(image, dtype)
    return Node(op, (image, weights), node.shape, node.dtype)


def checks_taps(op: Convolution) -> bool:
    """Whether the kernel must check its taps against the image's edges, which are otherwise padded."""
    return sum(slide.size for slide in op.slides) <= _MOST_CHECKED_TAPS


def _in_rows(x: Node, dtype: DType, target: Target) -> Node:
    dtype = FLOAT32 if isinstance(target, CpuTarget) else dtype
    alignment = row_alignment(target, dtype)
    if x.dtype.name == dtype.name and as_rows(x, alignment):
        return x
    return views.narrow(ops.copy(_padded(x, 1, alignment), dtype), -1, 0, x.shape[-1])


def _packed(b: Node, dtype: DType, target: Target) -> Node:
    """A view, equal to `b`, of a copy in the layout that the target's matmul in static/ describes."""
    *batch, depth, columns = b.shape
    split: tuple[Index | int, ...]
    if isinstance(target, CpuTarget):
        padded = _padded(views.transpose(b), target.panel_width, 1)
        split = (ceil_div(columns, target.panel_width), target.panel_width, depth)
        swapped = (-2, -1)
    elif target.kind == "cuda" and dtype.is_half:
        padded = _padded(views.transpose(b), 32, row_alignment(target, dtype))
        split = (ceil_div(columns, 32), 4, 4, padded.shape[-1] * 2)
        swapped = (-3, -2)
    else:
        padded = _padded(views.transpose(b), 1, row_alignment(target, dtype))
        return views.transpose(views.narrow(ops.copy(padded, dtype), -1, 0, depth))
    stored = ops.copy(views.transpose(views.reshape(padded, (*batch, *split)), *swapped), dtype)
    restored = views.reshape(views.transpose(stored, *swapped), padded.shape)
    return views.transpose(views.narrow(views.narrow(restored, -1, 0, depth), -2, 0, columns))


def _padded(x: Node, row_multiple: int, column_multiple: int) -> Node:
    multiples = [1] * (x.rank - 2) + [row_multiple, column_multiple]
    return views.pad(x, [(ZERO, round_up(size, n) - size) for size, n in zip(x.shape, multiples, strict=True)])
