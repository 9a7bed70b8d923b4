"""Sorting, and what is found by order."""

from typing import Any

from aitbuild.formats.dtypes import INT64
from aitbuild.frontend.lowering.call import Call, Lowering, Size, with_axis
from aitbuild.ir import composites, ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import index
from aitbuild.ir.scalar import apply, cast, where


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


def _median_of_numbers(call: Call, x: Node, dim: int, *_: Any) -> list[Node]:
    """NaN is sorted last, and does not count."""
    x, axis = with_axis(x, dim)
    count = ops.reduce("sum", ops.pointwise(lambda value: cast(apply("equal", value, value), INT64), x), [axis])
    middle = ops.pointwise(lambda n: apply("div_floor", apply("maximum", n - 1, 0), 2), count)
    return [ops.take_along(part, middle, axis) for part in _sort(call, x, axis, False)]


TABLE: dict[str, Lowering] = {
    "sort": _sort,
    "sort.stable": lambda call, x, _is_stable, dim, descending: _sort(call, x, dim, descending),
    "topk": _top,
    "kthvalue": _kth,
    "nanmedian.dim": _median_of_numbers,
    "nanmedian": lambda call, x: _median_of_numbers(call, views.reshape(x, [x.size]), 0)[0],
    "median.dim": _median,
    "median": lambda call, x: _median(call, views.reshape(x, [x.size]), 0)[0],
}
