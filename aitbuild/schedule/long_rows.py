"""On a GPU, a reduction over few and long rows begins with pointwise kernels that shorten them.

One block reduces each row, so a group norm or a sum of everything would leave most of the GPU idle. Each pointwise
kernel cuts one axis into parts and combines those, reading whole lines of the cache whichever axes are reduced. The
order depends on the shapes alone, so every run gives the same bits.
"""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from aitbuild.formats.dtypes import INT32
from aitbuild.ir import composites, ops, views
from aitbuild.ir.graph import Map, Node, Reduce, View
from aitbuild.ir.index import ONE, ceil_div, combine, is_nonnegative, product
from aitbuild.ir.scalar import Expr, Operand, apply, cast, constant, coords_of, from_index, where
from aitbuild.ir.shapes import coords
from aitbuild.kernels.common.capabilities import Capabilities

_PARTS = 16
_LONGEST = 16384  # which a block keeps in its registers
_LONGEST_SCATTERED = 4096
_LEAST_SCATTERED = 1 << 21  # elements, for which fetching one at a time takes longer than a launch
_MOST_KEPT_RUNS, _LONGEST_RUN = 2048, 8  # a run is the neighbours that one load fetches
_PRIMITIVES = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}


@dataclass(frozen=True)
class Parts:
    """A tensor whose longest reduced axis is cut into pieces of one shape."""

    pieces: tuple[Node, ...]
    exist: tuple[Expr, ...]  # whether each piece's element lies within the tensor

    @staticmethod
    def of(source: Node, op: Reduce) -> "Parts":
        axis = max(op.axes, key=lambda axis: source.shape[axis].high)
        size = source.shape[axis]
        shape = views.replace_axis(source.shape, axis, ceil_div(size, _PARTS))
        point = coords(shape)
        places = [x for x in (point[axis] + n * shape[axis] for n in range(_PARTS)) if not is_nonnegative(x - size)]
        # Past the end it reads the last element again, since a load under a condition would not be a wide one.
        sources = (views.replace_axis(point, axis, combine("min", place, size - 1)) for place in places)
        exist = (apply("less", from_index(place), from_index(size)) for place in places)
        return Parts(tuple(views.view(source, shape, x) for x in sources), tuple(exist))

    def combined(self, kind: str, term: Callable[..., Expr] = lambda value: value, *others: Node) -> Node:
        """`term` takes an element of a piece, and then those of the other tensors."""

        def combine_all(*values: Expr) -> Expr:
            terms: Iterator[Expr] = (term(value, *values[len(self.pieces) :]) for value in values[: len(self.pieces)])
            if kind in ("sum", "prod"):
                terms = (where(exists, x, int(kind == "prod")) for exists, x in zip(self.exist, terms, strict=True))
            return functools.reduce(functools.partial(apply, _PRIMITIVES[kind]), terms)

        return ops.pointwise(combine_all, *self.pieces, *others)

    def count_like(self, value: Expr) -> Expr:
        """How many of the pieces have an element here."""
        return cast(sum((cast(exists, INT32) for exists in self.exist), constant(0, INT32)), value.dtype)


def shortened(source: Node, op: Reduce, machine: Capabilities) -> Node | None:
    """A smaller tensor with the same reduction, if computing that first is worth a kernel."""
    if not machine.splits_long_rows or not _is_too_long(source, op, machine.multiprocessors):
        return None
    return Parts.of(source, op).combined(op.kind)


@dataclass(frozen=True)
class Deviations:
    """The sum of `x - mean` or of its square, as a norm has them. It needs no second pass over `x`.

    The kernel that shortens the sum of `x` also sums deviations from the mean of each result's terms. Those are then
    moved to the whole mean, as when variances are merged.
    """

    x: Node
    mean: Node  # in the shape of `x`
    op: Reduce
    power: int

    @staticmethod
    def under(source: Node, op: Reduce) -> "Deviations | None":
        first, second = (Operand(source.dtype.arithmetic, number) for number in range(2))
        is_squared = source.op is Map(first * first)
        difference = source.args[0] if is_squared else source
        if op.kind != "sum" or source.dtype.kind != "float" or difference.op is not Map(first - second):
            return None
        x, mean = difference.args
        return Deviations(x, mean, op, 2 if is_squared else 1) if _is_mean_of(mean, x, op) else None

    def local_sums(self, sums: Node, power: int) -> Node:
        """Of the deviations or of their squares, given the shortened `x`."""
        parts = Parts.of(self.x, self.op)

        def term(value: Expr, total: Expr) -> Expr:
            deviation = value - total / parts.count_like(total)
            return deviation if power == 1 else deviation * deviation

        return parts.combined("sum", term, sums)

    def terms(self, sums: Node, *local_sums: Node) -> Node:
        """The smaller tensor that has the same sum."""

        def moved(total: Expr, mean: Expr, linear: Expr, squares: Expr | None = None) -> Expr:
            count = Parts.of(self.x, self.op).count_like(total)
            shift = total / count - mean
            return linear + count * shift if squares is None else squares + shift * (linear * 2 + count * shift)

        return ops.pointwise(moved, sums, views.view(self.mean, sums.shape, coords(sums.shape)), *local_sums)


def _is_mean_of(spread: Node, x: Node, op: Reduce) -> bool:
    """With any other centre, an infinite element would give infinity in two passes, and NaN in one."""
    if spread.base.op is not composites.mean(x, op.axes).op or not isinstance(spread.op, View) or spread.op.mask:
        return False
    total, along = spread.base.args[0].base, [coords_of(coords(x.shape)[axis]) for axis in op.axes]
    is_same_along_rows = all(coords_of(position).isdisjoint(own) for position in spread.op.source for own in along)
    return total.op is op and total.args[0] is x and is_same_along_rows


def _is_too_long(source: Node, op: Reduce, multiprocessors: int) -> bool:
    length = product(source.shape[axis] for axis in op.axes).high
    kept = [axis for axis, size in enumerate(source.shape) if axis not in op.axes and size is not ONE]
    if kept and kept[-1] > op.axes[0]:
        neighbours = product(source.shape[kept[-1] + 1 :])
        run = math.gcd(int(neighbours), _LONGEST_RUN) if neighbours.is_const else 1
        is_one_by_one = neighbours is ONE and source.shape[kept[-1]].low >= _PARTS
        if is_one_by_one and source.size.high >= _LEAST_SCATTERED:
            return length >= 8 * _PARTS
        return length > max(_LONGEST_SCATTERED, _MOST_KEPT_RUNS * run)
    return length > _LONGEST and product(source.shape[axis] for axis in kept).high <= 2 * multiprocessors
