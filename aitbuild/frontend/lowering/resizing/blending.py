"""Linear and cubic interpolation of floats, from a fixed number of pixels along each axis."""

import functools
from collections.abc import Callable, Sequence

from aitbuild.dtypes import INT64, DType
from aitbuild.frontend.lowering.call import Call
from aitbuild.frontend.lowering.resizing.axes import Axis, real
from aitbuild.ir import ops
from aitbuild.ir.graph import Node
from aitbuild.ir.scalar import Expr, apply, where

Tap = tuple[Expr, Expr]  # a place in the input, which is a whole number, and its weight
TapsOf = Callable[[Axis, DType], list[Tap]]


def linear_taps(axis: Axis, dtype: DType) -> list[Tap]:
    """An axis that keeps its size is copied, whatever the scale factor."""
    source = where(axis.keeps_size, axis.position(dtype), axis.source(dtype, least=0))
    first, fraction = _whole_and_fraction(axis, source)
    second = where(axis.keeps_size, first, apply("minimum", first + 1, real(axis.before - 1, dtype)))
    return [(first, -fraction + 1), (second, fraction)]


def cubic_taps(axis: Axis, dtype: DType) -> list[Tap]:
    whole, fraction = _whole_and_fraction(axis, axis.source(dtype, least=-0.5))
    return [(axis.clamped(whole + offset), weight) for offset, weight in enumerate(cubic_weights(fraction), start=-1)]


def _whole_and_fraction(axis: Axis, source: Expr) -> tuple[Expr, Expr]:
    whole = apply("minimum", apply("floor", source), real(axis.before - 1, source.dtype))
    return whole, apply("minimum", source - whole, 1)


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


def interpolate(call: Call, x: Node, axes: Sequence[Axis], taps_of: TapsOf) -> Node:
    """Blends the pixels around each point, one axis after another."""
    dtype = x.dtype.arithmetic
    places, weights = [], []
    for axis in axes:
        taps = taps_of(axis, dtype)
        places.append([ops.generate(axis.shape, place, INT64) for place, _ in taps])
        weights.append([ops.generate(axis.shape, weight, dtype) for _, weight in taps])

    def blend(chosen: list[Node]) -> Node:
        """Blends over the axes that come after those with a chosen place."""
        if len(chosen) == len(axes):
            return ops.gather(x, call.shape, [0, 1, *chosen], wraps=False)
        return weighted_sum([blend([*chosen, place]) for place in places[len(chosen)]], weights[len(chosen)])

    return blend([])
