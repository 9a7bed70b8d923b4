"""Sums and extremes over a matmul's rows or columns, begun in its epilogue.

The epilogue reduces pieces of a fixed size, and a small kernel reduces those. With no atomics and no
dependence on the tiling or the threads, every run gives the same bits.
"""

from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir import views
from aitbuild.ir.graph import Convolution, Matmul, Node, Reduce, Winograd
from aitbuild.ir.index import ONE, ZERO, ceil_div, product
from aitbuild.ir.scalar import Expr
from aitbuild.ir.shapes import Point, Shape, coords, flatten
from aitbuild.manifest.target import CpuTarget, Target
from aitbuild.schedule.groups import Group
from aitbuild.schedule.specs import Partial


def split_reduction(node: Node, group: Group, point: Point, value: Expr, target: Target) -> tuple[Partial, Node] | None:
    """The pieces, and a view of them that `node` can reduce in place of its argument, which is `value` at `point`."""
    op, anchor = node.op, group.anchor
    if not isinstance(op, Reduce) or node.dtype != FLOAT32 or anchor is None or not _is_tiled(anchor):
        return None
    *outer, rows, columns = group.shape
    *batch, row, column = coords(group.shape)
    batches, (piece_rows, piece_columns) = product(outer), _piece(anchor, target)
    stored: Shape
    kept = flatten(tuple(ZERO if axis in op.axes else i for axis, i in enumerate(point)), node.shape)
    if node.size is ONE or (node.size is batches * rows and kept is flatten((*batch, row), (*outer, rows))):
        lines = batches * rows if node.size is ONE else ONE
        along_row, stored = True, (node.size, lines * ceil_div(columns, piece_columns))
    elif node.size is batches * columns and kept is flatten((*batch, column), (*outer, columns)):
        along_row, stored = False, (batches, ceil_div(rows, piece_rows), columns)
    else:
        return None
    pieces = Node(op, node.args, stored, FLOAT32)
    shape = views.replace_axis(node.shape, op.axes[0], stored[1])
    number = coords(shape)[op.axes[0]]
    result = flatten(coords(node.shape), node.shape)
    source = (result, number) if along_row else (result // columns, number, result % columns)
    return Partial(op.kind, along_row, pieces, value), views.view(pieces, shape, source)


def _is_tiled(anchor: Node) -> bool:
    op = anchor.op
    return isinstance(op, Matmul) or (isinstance(op, Convolution) and not (op.is_depthwise or isinstance(op, Winograd)))


def _piece(anchor: Node, target: Target) -> tuple[int, int]:
    """Rows and columns, as static/cpu/anchors.h and static/gpu/tiles.h have them."""
    if isinstance(target, CpuTarget):
        return 48, 256
    return 4 if target.kind == "cuda" and not anchor.dtype.is_half else 16, 32
