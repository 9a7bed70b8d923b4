"""Sums and extremes over a matmul's rows or columns, or over a depthwise convolution's pixels, begun in the epilogue.

The epilogue reduces pieces of a fixed size, and a small kernel reduces those. With no atomics and no
dependence on the tiling or the threads, every run gives the same bits.
"""

from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir import views
from aitbuild.ir.graph import Node, Pieces, Reduce
from aitbuild.ir.index import ONE, ZERO, Index, ceil_div, product
from aitbuild.ir.scalar import Expr
from aitbuild.ir.shapes import Point, Shape, coords, flatten, unflatten
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.group import Group
from aitbuild.kernels.common.patches import convolution_of
from aitbuild.kernels.common.spec import Partial


def split_reduction(
    node: Node, group: Group, point: Point, value: Expr, machine: Capabilities
) -> tuple[Partial, Node] | None:
    """The pieces, and a view of them that `node` can reduce in place of its argument, which is `value` at `point`."""
    op, anchor = node.op, group.anchor
    if not isinstance(op, Reduce) or node.dtype != FLOAT32 or anchor is None:
        return None
    kept = flatten(tuple(ZERO if axis in op.axes else i for axis, i in enumerate(point)), node.shape)
    along_row, stored = False, None
    if group.kind.reduces_lines(anchor):
        stored = _in_lines(node, anchor, kept)
    elif piece := group.kind.piece(anchor, machine):
        across = _along_rows(node, group.shape, kept, piece[1])
        along_row, stored = across is not None, across or _along_columns(node, group.shape, kept, piece[0])
    if stored is None:
        return None
    pieces = Node(Pieces(op.kind), node.args, stored, FLOAT32)
    shape = views.replace_axis(node.shape, op.axes[0], stored[1])
    number = coords(shape)[op.axes[0]]
    result = flatten(coords(node.shape), node.shape)
    source = (result, number) if along_row else (result // stored[-1], number, result % stored[-1])
    return Partial(op.kind, along_row, pieces, value), views.view(pieces, shape, source)


def _along_rows(node: Node, matrices: Shape, kept: Index, length: int) -> Shape | None:
    """The pieces' shape, if `node` reduces whole rows. `kept` is the place in it to which the element at hand goes."""
    rows, pieces = product(matrices[:-1]), ceil_div(matrices[-1], length)
    if node.size is ONE:
        return ONE, rows * pieces
    return (rows, pieces) if node.size is rows and kept is flatten(coords(matrices)[:-1], matrices[:-1]) else None


def _along_columns(node: Node, matrices: Shape, kept: Index, length: int) -> Shape | None:
    (*outer, rows, columns), (*batch, _, column) = matrices, coords(matrices)
    fits = node.size is product(outer) * columns and kept is flatten((*batch, column), (*outer, columns))
    return (product(outer), ceil_div(rows, length), columns) if fits else None


def _in_lines(node: Node, convolution: Node, kept: Index) -> Shape | None:
    """Where `node` has one result for each sample and channel."""
    space, samples = convolution_of(convolution).space, convolution.operand("image").shape[0]
    (_, row, column), channels = coords(convolution.shape), convolution.shape[-1]
    sample = unflatten(row, (samples, *space))[0]
    fits = node.size is samples * channels and kept is sample * channels + column
    return (samples, product(space[:-1]), channels) if fits else None
