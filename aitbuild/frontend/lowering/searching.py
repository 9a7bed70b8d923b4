"""Finding values among others."""

from functools import partial
from typing import Any

from aitbuild.formats.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from aitbuild.frontend.lowering.call import Call, Lowering, Value
from aitbuild.frontend.lowering.pointwise import common_type
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, ZERO, combine
from aitbuild.ir.scalar import Expr, apply, cast, constant, from_index, where

_MOST_UNROLLED = 24  # a search among so few edges is one expression, which vectorises


def search(
    call: Call, edges: Node, values: Value, _is_int32: bool, right: bool, side: str = "", order: Node | None = None
) -> Node:
    """Eager's bisection, step for step, so that edges which hold a NaN or are out of order give its result too."""
    if edges.size is ZERO:
        return call.full(call.shape, 0)
    if order is not None:
        edges = ops.take_along(edges, order, edges.rank - 1)
    dtype, count = common_type(edges, values), edges.shape[-1]
    comparison = "less" if right or side == "right" else "less_equal"
    if count.is_const and int(count) <= _MOST_UNROLLED:
        return _search_few(call, edges, values, comparison, dtype)
    return _search_many(call, edges, values, comparison, dtype)


def _search_few(call: Call, edges: Node, values: Value, comparison: str, dtype: DType) -> Node:
    def place(value: Expr, *each: Expr) -> Expr:
        def between(low: int, high: int) -> Expr:
            if low == high:
                return constant(low, INT32)
            middle = (low + high) // 2
            return where(apply(comparison, value, each[middle]), between(low, middle), between(middle + 1, high))

        return between(0, len(each))

    columns = [views.narrow(edges, -1, number, 1) for number in range(int(edges.shape[-1]))]
    return call.map(place, values, *columns, types=[dtype] * (1 + len(columns)))


def _search_many(call: Call, edges: Node, values: Value, comparison: str, dtype: DType) -> Node:
    count = edges.shape[-1]
    room = combine("max", count, ONE)  # so that there is something to look at, even with no edges
    edges = views.padded_to(edges, (*edges.shape[:-1], room))
    if edges.dtype.kind == "float":
        edges = ops.stored_as(edges, FLOAT64)  # so that `precision` does not round the ones that are looked at

    def middle(low: Expr, high: Expr) -> Expr:
        """It stays among the edges when the search has ended."""
        return apply("minimum", apply("right_shift", low + high, 1), from_index(room - 1))

    def next_low(goes_down: Expr, probe: Expr, low: Expr, high: Expr) -> Expr:
        return where(goes_down, low, apply("minimum", probe + 1, high))

    low, high = (ops.generate(call.shape, from_index(end), INT64) for end in (ZERO, count))
    for _ in range(count.high.bit_length()):
        probe = ops.pointwise(middle, low, high)
        edge = ops.gather(edges, call.shape, [*range(edges.rank - 1), probe], wraps=False)
        goes_down = Call(call.shape, BOOL).map(partial(apply, comparison), values, edge, types=[dtype] * 2)
        low, high = ops.pointwise(next_low, goes_down, probe, low, high), ops.pointwise(where, goes_down, probe, high)
    return low


def _is_in(call: Call, values: Value, others: Value, _are_unique: bool, inverts: bool) -> Node:
    dtype = common_type(values, others)
    if isinstance(values, Node):
        values = views.reshape(values, (*values.shape, ONE))
    if isinstance(others, Node):
        if others.size is ZERO:
            return call.full(call.shape, inverts)
        others = views.reshape(others, [others.size])

    def is_equal(*pair: Expr) -> Expr:
        return apply("equal", *(cast(x, dtype) for x in pair))  # a number is rounded to a half tensor's type

    matches = views.with_rank(call.map(is_equal, values, others, types=[dtype] * 2), len(call.shape) + 1)
    found = ops.reduce("max", matches, [matches.rank - 1])
    return ops.pointwise(lambda is_found: apply("bit_not", is_found), found) if inverts else found


def _bucketize(call: Call, values: Value, edges: Node, *how: Any) -> Node:
    return search(call, edges, values, *how)


TABLE: dict[str, Lowering] = {
    "searchsorted": search,
    "bucketize": _bucketize,
    **dict.fromkeys(("isin", "isin.Scalar_Tensor"), _is_in),
}
