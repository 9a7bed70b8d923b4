"""Reductions, scans and distances."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from aitbuild.formats.dtypes import BOOL, FLOAT64, INT64
from aitbuild.frontend.lowering.call import Call, Lowering, axes_of, fixed, with_axis
from aitbuild.frontend.lowering.pointwise import power
from aitbuild.ir import composites, ops, views
from aitbuild.ir.counted import counts_in
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, Dim, product
from aitbuild.ir.scalar import Expr, apply, cast, constant, from_index, where
from aitbuild.ir.shapes import coords

Dims = int | Sequence[int] | None


def widened(call: Call, x: Node) -> Node:
    """In the type in which the result is computed. A half tensor's sums are in float32 as it is."""
    return x if x.dtype.arithmetic == call.dtype else call.converted(x)


def _reduced(call: Call, kind: str, x: Node, axes: Sequence[int]) -> Node:
    count = product(x.shape[axis] for axis in axes)
    if kind in ("max", "min") and (counts_in(count) or any(isinstance(x, Dim) and x.low == 0 for x in count.atoms)):
        call.require_true(apply("less", 0, from_index(count)), f"an empty tensor has no {kind}")
    return ops.reduce(kind, x, axes)


def _over_dims(kind: str) -> Lowering:
    return lambda call, x, dims, *_: _reduced(call, kind, widened(call, x), axes_of(x, dims))


def _over_all(kind: str) -> Lowering:
    return lambda call, x, *_: _reduced(call, kind, widened(call, x), range(x.rank))


def _truth(kind: str) -> Lowering:
    def lower(call: Call, x: Node, dims: Dims = None, *_: Any) -> Node:
        truths = ops.pointwise(lambda value: cast(value, BOOL), x)
        return truths if dims == [] else ops.reduce(kind, truths, axes_of(x, dims))

    return lower


def _extreme(kind: str, call: Call, x: Node, axis: int | None, *_: Any) -> list[Node]:
    """The largest or the least value along an axis, and its position."""
    if axis is None or x.rank == 0:
        x, axis = views.reshape(x, [x.size]), 0
    best = _reduced(call, kind, x, [axis % x.rank])
    return [best, composites.first_position(x, best, axis % x.rank)]


def _scan(kind: str, call: Call, x: Node, dim: int, *_: Any) -> Node:
    return ops.scan(kind, *with_axis(widened(call, x), dim))


def _running_extreme(kind: str, call: Call, x: Node, dim: int) -> list[Node]:
    """Its position is the latest at which the value was seen."""
    x, axis = with_axis(x, dim)
    best = ops.scan(kind, x, axis)

    def seen(value: Expr, extreme: Expr) -> Expr:
        is_seen = apply("bit_or", apply("equal", value, extreme), apply("not_equal", value, value))
        return where(is_seen, from_index(coords(x.shape)[axis]), 0)

    return [best, ops.scan("max", ops.pointwise(seen, x, best), axis)]


def _variance(call: Call, x: Node, dims: Dims, correction: float | None, *_: Any) -> Node:
    return composites.variance(x, axes_of(x, dims), fixed(1 if correction is None else correction, "a correction"))


def _vector_norm(call: Call, x: Node, order: float, dims: Dims, *_: Any) -> Node:
    axes = axes_of(x, dims)
    magnitudes = ops.pointwise(lambda value: apply("abs", value), widened(call, x))
    is_of_one_element = all(x.shape[axis] is ONE for axis in axes)  # whose power may overflow or vanish
    if math.isinf(fixed(order, "an order")) or (is_of_one_element and order != 0):
        return ops.reduce("max" if order > 0 else "min", magnitudes, axes)
    if order == 0:
        return ops.reduce("sum", ops.pointwise(lambda v: cast(cast(v, BOOL), v.dtype), magnitudes), axes)
    total = ops.reduce("sum", ops.pointwise(lambda value: power(value, constant(order, value.dtype)), magnitudes), axes)
    return ops.pointwise(lambda value: power(value, constant(1 / order, value.dtype)), total)


def _distances(call: Call, a: Node, b: Node, order: float, *_: Any) -> Node:
    rows = views.reshape(a, (*a.shape[:-1], 1, a.shape[-1]))
    gaps = ops.pointwise(Expr.__sub__, rows, views.reshape(b, (*b.shape[:-2], 1, *b.shape[-2:])))
    return _lengths(call, gaps, order)


def _lengths(call: Call, gaps: Node, order: float) -> Node:
    """Of order 0, a norm counts a NaN as one more element that is not zero. A distance becomes NaN."""
    if order != 0:
        return _vector_norm(call, gaps, order, -1)
    counts = ops.pointwise(lambda gap: apply("minimum", apply("ceil", apply("abs", gap)), 1), gaps)
    return ops.reduce("sum", counts, [gaps.rank - 1])


def _pair_distances(call: Call, x: Node, order: float) -> Node:
    """Counted from the end, the pairs form a triangle, whose row a square root finds."""
    shape = (call.shape[0], x.shape[1])
    left = from_index(shape[0] - 1 - coords(shape)[0])
    row = cast((apply("sqrt", cast(left * 8 + 1, FLOAT64)) - 1) * 0.5, INT64)
    last = from_index(x.shape[0] - 1)
    pair = (last - 1 - row, last - left + apply("div", row * (row + 1), 2))
    first, second = (ops.take_along(x, ops.generate(shape, place, INT64), 0) for place in pair)
    return _lengths(call, ops.pointwise(Expr.__sub__, first, second), order)


TABLE: dict[str, Lowering] = {
    **{f"{kind}.default": _over_all(kind) for kind in ("sum", "prod", "max", "min")},
    **{f"any.{overload}": _truth("max") for overload in ("default", "dim", "dims")},
    **{f"all.{overload}": _truth("min") for overload in ("default", "dim", "dims")},
    "sum.dim_IntList": _over_dims("sum"),
    "prod.dim_int": _over_dims("prod"),
    "amax": _over_dims("max"),
    "amin": _over_dims("min"),
    "mean.default": lambda call, x, *_: composites.mean(widened(call, x), range(x.rank)),
    "mean.dim": lambda call, x, dims, *_: composites.mean(widened(call, x), axes_of(x, dims)),
    **{f"{kind}.dim": partial(_extreme, kind) for kind in ("max", "min")},
    "argmax": lambda *args: _extreme("max", *args)[1],
    "argmin": lambda *args: _extreme("min", *args)[1],
    **{f"cum{kind}": partial(_scan, kind) for kind in ("sum", "prod")},
    **{f"cum{kind}": partial(_running_extreme, kind) for kind in ("max", "min")},
    "logcumsumexp": partial(_scan, "logsumexp"),
    "var.correction": _variance,
    "var_mean.correction": lambda call, x, dims, *how: [
        _variance(call, x, dims, *how),
        composites.mean(x, axes_of(x, dims)),
    ],
    "linalg_vector_norm": _vector_norm,
    "dist": lambda call, a, b, order: _vector_norm(call, call.map(Expr.__sub__, a, b), order, None),
    "_cdist_forward": _distances,
    "_pdist_forward": _pair_distances,
}
