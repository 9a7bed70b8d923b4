"""Sums and extremes over a matmul's rows or columns, begun in its epilogue.

The epilogue reduces pieces of a fixed size, and a small kernel reduces those. With no atomics and no
dependence on the tiling or the threads, every run gives the same bits.
"""

from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir import views
from aitbuild.ir.graph import Node, Pieces, Reduce
from aitbuild.ir.index import ONE, ZERO, ceil_div, product
from aitbuild.ir.scalar import Expr
from aitbuild.ir.shapes import Point, Shape, coords, flatten
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.group import Group
from aitbuild.kernels.common.spec import Partial


def split_reduction(
    node: Node, group: Group, point: Point, value: Expr, machine: Capabilities
) -> tuple[Partial, Node] | None:
    """The pieces, and a view of them that `node` can reduce in place of its argument, which is `value` at `point`."""
    op, piece = node.op, group.kind.piece(group.anchor, machine) if group.anchor else None
    if not isinstance(op, Reduce) or node.dtype != FLOAT32 or piece is None:
        return None
    *outer, rows, columns = group.shape
    *batch, row, column = coords(group.shape)
    batches, (piece_rows, piece_columns) = product(outer), piece
    stored: Shape
    kept = flatten(tuple(ZERO if axis in op.axes else i for axis, i in enumerate(point)), node.shape)
    if node.size is ONE or (node.size is batches * rows and kept is flatten((*batch, row), (*outer, rows))):
        lines = batches * rows if node.size is ONE else ONE
        along_row, stored = True, (node.size, lines * ceil_div(columns, piece_columns))
    elif node.size is batches * columns and kept is flatten((*batch, column), (*outer, columns)):
        along_row, stored = False, (batches, ceil_div(rows, piece_rows), columns)
    else:
        return None
    pieces = Node(Pieces(op.kind), node.args, stored, FLOAT32)
    shape = views.replace_axis(node.shape, op.axes[0], stored[1])
    number = coords(shape)[op.axes[0]]
    result = flatten(coords(node.shape), node.shape)
    source = (result, number) if along_row else (result // columns, number, result % columns)
    return Partial(op.kind, along_row, pieces, value), views.view(pieces, shape, source)
