"""Linear and cubic interpolation of floats, from a fixed number of pixels along each axis."""

import functools
from collections.abc import Callable, Sequence

from aitbuild.formats.dtypes import INT64, DType
from aitbuild.frontend.lowering.resizing.axes import Axis
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import index
from aitbuild.ir.scalar import Expr, apply, cast, from_index, where
from aitbuild.ir.shapes import coords

Tap = tuple[Expr, Expr]  # a place in the input, which is an integer, and its weight
TapsOf = Callable[[Axis, DType], list[Tap]]


def linear_taps(axis: Axis, dtype: DType) -> list[Tap]:
    """An axis that keeps its size is copied, whatever the scale factor."""
    source = where(axis.keeps_size, axis.position(dtype), axis.source(dtype, least=0))
    first = axis.capped(cast(source, INT64))
    second = axis.capped(first + cast(apply("bit_not", axis.keeps_size), INT64))
    fraction = source - cast(cast(source, INT64), dtype)
    return [(first, -fraction + 1), (second, fraction)]


def cubic_taps(axis: Axis, dtype: DType) -> list[Tap]:
    source = axis.source(dtype, least=-0.5)
    whole = apply("floor", source)
    weights = cubic_weights(source - whole)
    return [(axis.clamped(cast(whole, INT64) + offset), weight) for offset, weight in enumerate(weights, start=-1)]


def cubic_weights(fraction: Expr) -> list[Expr]:
    """The weights of four pixels in a row, for a point that is `fraction` past the second."""
    rest = -fraction + 1
    return [outer_cubic(fraction + 1), inner_cubic(fraction), inner_cubic(rest), outer_cubic(rest + 1)]


def inner_cubic(distance: Expr, slope: float = -0.75) -> Expr:
    """Keys's cubic filter, for a distance up to 1. It has the given slope at 1."""
    return (distance * (slope + 2) - (slope + 3)) * distance * distance + 1


def outer_cubic(distance: Expr, slope: float = -0.75) -> Expr:
    """Keys's cubic filter, for a distance from 1 to 2."""
    return ((distance * slope - 5 * slope) * distance + 8 * slope) * distance - 4 * slope


def weighted_sum(values: Sequence[Node], weights: Sequence[Node]) -> Node:
    def total(*operands: Expr) -> Expr:
        return functools.reduce(Expr.__add__, map(Expr.__mul__, operands[: len(values)], operands[len(values) :]))

    return ops.pointwise(total, *values, *weights)


def one_of(values: Sequence[Expr], number: Expr) -> Expr:
    chosen = values[-1]
    for position, value in enumerate(values[:-1]):
        chosen = where(apply("equal", number, position), value, chosen)
    return chosen


def _generate_together(axis: Axis, values: Sequence[Expr]) -> list[Node]:
    """A tensor for each expression. They are parts of one, so that they need one kernel at most."""
    shape = views.replace_axis(axis.shape, 0, index(len(values)))
    together = ops.generate(shape, one_of(values, from_index(coords(shape)[0])), values[0].dtype)
    return [views.narrow(together, 0, number, 1) for number in range(len(values))]


def linear(x: Node, axes: Sequence[Axis]) -> Node:
    return _interpolate(x, axes, linear_taps)


def cubic(x: Node, axes: Sequence[Axis]) -> Node:
    """A pass for each axis reads 8 pixels in place of 16, but also resizes the rows that a small result skips."""
    height, width = axes
    if height.after.high * 2 < height.before.high:
        return _interpolate(x, axes, cubic_taps)
    return _interpolate(_interpolate(x, [width], cubic_taps), [height], cubic_taps)


def _interpolate(x: Node, axes: Sequence[Axis], taps_of: TapsOf) -> Node:
    """Blends the pixels around each point, along the last axis first."""
    dtype, shape = x.dtype.arithmetic, x.shape
    places, weights = [], []
    for axis in axes:
        tap_places, tap_weights = zip(*taps_of(axis, dtype), strict=True)
        places.append(_generate_together(axis, tap_places))
        weights.append(_generate_together(axis, tap_weights))
        shape = views.replace_axis(shape, axis.number, axis.after)

    def blend(chosen: dict[int, Node]) -> Node:
        """Blends along the axes that have no chosen place yet."""
        if (done := len(chosen)) == len(axes):
            return ops.gather(x, shape, [chosen.get(number, number) for number in range(x.rank)], wraps=False)
        return weighted_sum([blend({**chosen, axes[done].number: place}) for place in places[done]], weights[done])

    return blend({})
