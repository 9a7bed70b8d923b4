"""On a GPU, a reduction over few and long rows begins with pointwise kernels that shorten them.

One block reduces each row, so a group norm or a sum of everything would leave most of the GPU idle. Each pointwise
kernel cuts one axis into parts and combines those, reading whole lines of the cache whichever axes are reduced. The
order depends on the shapes alone, so every run gives the same bits.
"""

import functools

from aitbuild.ir import views
from aitbuild.ir.graph import Map, Node, Reduce
from aitbuild.ir.index import ONE, ceil_div, combine, is_nonnegative, product
from aitbuild.ir.scalar import Expr, Operand, apply, from_index, where
from aitbuild.ir.shapes import coords
from aitbuild.kernels.common.capabilities import Capabilities

_PARTS = 16
_LONGEST = 16384  # which a block keeps in its registers
_LONGEST_SCATTERED = 4096
_PRIMITIVES = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


def shortened(source: Node, op: Reduce, machine: Capabilities) -> Node | None:
    """A smaller tensor with the same reduction, if computing that first is worth a kernel."""
    if not machine.splits_long_rows or not _is_too_long(source, op, machine.multiprocessors):
        return None
    axis = max(op.axes, key=lambda axis: source.shape[axis].high)
    size = source.shape[axis]
    shape = views.replace_axis(source.shape, axis, ceil_div(size, _PARTS))
    point = coords(shape)
    places = (point[axis] + part * shape[axis] for part in range(_PARTS))
    parts: list[Node] = []
    terms: list[Expr] = []
    for number, place in enumerate(place for place in places if not is_nonnegative(place - size)):
        # Past the end it reads the last element again, since a load under a condition would not be a wide one.
        parts.append(views.view(source, shape, views.replace_axis(point, axis, combine("min", place, size - 1))))
        term: Expr = Operand(source.dtype.arithmetic, number)
        if op.kind in ("sum", "prod"):
            term = where(apply("less", from_index(place), from_index(size)), term, int(op.kind == "prod"))
        terms.append(term)
    combined = functools.reduce(functools.partial(apply, _PRIMITIVES[op.kind]), terms)
    return Node(Map(combined), tuple(parts), shape, combined.dtype)


def _is_too_long(source: Node, op: Reduce, multiprocessors: int) -> bool:
    length = product(source.shape[axis] for axis in op.axes).high
    kept = [axis for axis, size in enumerate(source.shape) if axis not in op.axes and size is not ONE]
    if kept and kept[-1] > op.axes[0]:
        return length > _LONGEST_SCATTERED
    return length > _LONGEST and product(source.shape[axis] for axis in kept).high <= 2 * multiprocessors
