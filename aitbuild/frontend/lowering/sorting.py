"""Sorting, and what is found by order."""

from typing import Any

from aitbuild.dtypes import INT64
from aitbuild.frontend.lowering.call import Call, Lowering, Size, Value, with_axis
from aitbuild.frontend.lowering.pointwise import common_type
from aitbuild.ir import composites, ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, index
from aitbuild.ir.scalar import Expr, apply, cast, where


def _sort(call: Call, x: Node, dim: int, descending: bool, count: Size | None = None) -> list[Node]:
    x, axis = with_axis(x, dim)
    positions = ops.sorted_positions(x, axis, descending, x.shape[axis] if count is None else index(count))
    return [ops.take_along(x, positions, axis), positions]


def _top(call: Call, x: Node, count: Size, dim: int, largest: bool, _is_sorted: bool) -> list[Node]:
    return _sort(call, x, dim, largest, count if x.rank else 1)


def _kth(call: Call, x: Node, rank: Size, dim: int, *_: Any) -> list[Node]:
    x, axis = with_axis(x, dim)
    return [views.narrow(part, axis, rank - 1, 1) for part in _sort(call, x, axis, False, rank)]


def _median(call: Call, x: Node, dim: int, *_: Any) -> list[Node]:
    """The lower of two middle values, or the first NaN."""
    x, axis = with_axis(x, dim)
    peak = ops.reduce("max", x, [axis])
    middle = _kth(call, x, (x.shape[axis] + 1) // 2, axis)
    return [
        ops.pointwise(lambda top, nan, number: where(apply("not_equal", top, top), nan, number), peak, *pair)
        for pair in zip((peak, composites.first_position(x, peak, axis)), middle, strict=True)
    ]


def _search(call: Call, edges: Node, values: Value, _is_int32: bool, right: bool, side: str = "", *_: Any) -> Node:
    """Counts the edges below each value, so their order plays no part."""
    dtype = common_type(edges, values)
    if isinstance(values, Node):
        values = views.reshape(values, (*values.shape, ONE))
    if edges.rank > 1:
        edges = views.reshape(edges, (*edges.shape[:-1], ONE, edges.shape[-1]))

    def is_below(edge: Expr, value: Expr) -> Expr:
        is_above = apply("less" if right or side == "right" else "less_equal", value, edge)
        return cast(apply("bit_not", is_above), INT64)

    below = Call(edges.shape, INT64).map(is_below, edges, values, types=[dtype] * 2)
    return ops.reduce("sum", below, [below.rank - 1])


TABLE: dict[str, Lowering] = {
    "sort": _sort,
    "sort.stable": lambda call, x, _is_stable, dim, descending: _sort(call, x, dim, descending),
    "topk": _top,
    "kthvalue": _kth,
    "median.dim": _median,
    "median": lambda call, x: _median(call, views.reshape(x, [x.size]), 0)[0],
    "searchsorted": _search,
    "bucketize": lambda call, values, edges, is_int32, right: _search(call, edges, values, is_int32, right),
}
