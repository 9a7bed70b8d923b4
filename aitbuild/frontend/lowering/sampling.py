"""`grid_sample` over a volume. Torch's own definition serves for images."""

import functools
import itertools

from aitbuild.dtypes import INT64
from aitbuild.frontend.lowering.call import Call, Lowering
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Index
from aitbuild.ir.scalar import Expr, apply, cast, constant, from_index, where

_NEAREST = 1
_ZEROS, _BORDER, _REFLECTION = range(3)


def _sample(call: Call, x: Node, grid: Node, mode: int, padding: int, aligns_corners: bool) -> Node:
    """The grid lists each point's coordinates from the last axis to the first."""
    extents = x.shape[2:]
    places = [
        ops.pointwise(
            functools.partial(_place, extent, padding, aligns_corners),
            views.move_axis(views.narrow(grid, -1, len(extents) - 1 - axis, 1), -1, 1),
        )
        for axis, extent in enumerate(extents)
    ]
    terms = []
    for corner in [[None] * len(extents)] if mode == _NEAREST else itertools.product((0, 1), repeat=len(extents)):
        indices, weights = zip(*map(_neighbour, places, extents, corner), strict=True)
        values = ops.gather(x, call.shape, [0, 1, *indices], wraps=False)
        weight = ops.pointwise(lambda *factors: functools.reduce(Expr.__mul__, factors), *weights)
        terms.append(ops.pointwise(lambda value, by: where(apply("equal", by, 0), 0, value * by), values, weight))
    return ops.pointwise(lambda *values: functools.reduce(Expr.__add__, values), *terms)


def _place(extent: Index, padding: int, aligns_corners: bool, coordinate: Expr) -> Expr:
    size = cast(from_index(extent), coordinate.dtype)
    span, start = (size - 1, 0.0) if aligns_corners else (size, -0.5)
    distance = (coordinate + 1) * 0.5 * span
    if padding == _REFLECTION:
        distance = where(apply("less", 0, span), span - apply("abs", apply("remainder", distance, span * 2) - span), 0)
    return distance + start if padding == _ZEROS else apply("minimum", apply("maximum", distance + start, 0), size - 1)


def _neighbour(place: Node, extent: Index, side: int | None) -> tuple[Node, Node]:
    """An index that is safe to read, and its weight. With no side, it is the nearest."""

    def position(at: Expr) -> Expr:
        return apply("round", at) if side is None else apply("floor", at) + side

    def if_inside(at: Expr, value: Expr | float) -> Expr:
        is_before_end = apply("less", position(at), cast(from_index(extent), at.dtype))
        return where(
            apply("bit_and", apply("less_equal", 0, position(at)), is_before_end), value, constant(0, at.dtype)
        )

    return (
        ops.pointwise(lambda at: cast(if_inside(at, position(at)), INT64), place),
        ops.pointwise(lambda at: if_inside(at, 1 if side is None else -apply("abs", at - position(at)) + 1), place),
    )


TABLE: dict[str, Lowering] = {"grid_sampler_3d": _sample}
