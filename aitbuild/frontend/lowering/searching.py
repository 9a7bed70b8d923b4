"""Finding values among others."""

from typing import Any

from aitbuild.dtypes import BOOL, FLOAT64, INT64
from aitbuild.frontend.lowering.call import Call, Lowering, Value
from aitbuild.frontend.lowering.pointwise import common_type
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, ZERO
from aitbuild.ir.scalar import Expr, apply, cast, from_index, where


def _search(
    call: Call, edges: Node, values: Value, _is_int32: bool, right: bool, side: str = "", order: Node | None = None
) -> Node:
    """Eager's bisection, step for step, so that edges which hold a NaN or are out of order give its result too."""
    if edges.size is ZERO:
        return call.full(call.shape, 0)
    if order is not None:
        edges = ops.take_along(edges, order, edges.rank - 1)
    dtype, count = common_type(edges, values), edges.shape[-1]
    numbers = Call(call.shape, INT64)
    if edges.dtype.kind == "float":
        edges = ops.stored_as(edges, FLOAT64)  # so that `precision` does not round the ones that are looked at

    def middle(low: Expr, high: Expr) -> Expr:
        """It stays among the edges when the search has ended."""
        return apply("minimum", apply("right_shift", low + high, 1), from_index(count - 1))

    def is_before(value: Expr, edge: Expr) -> Expr:
        return apply("less" if right or side == "right" else "less_equal", value, edge)

    def next_low(goes_down: Expr, probe: Expr, low: Expr, high: Expr) -> Expr:
        return where(goes_down, low, apply("minimum", probe + 1, high))

    low, high = numbers.full(call.shape, 0), numbers.full(call.shape, count)
    for _ in range(count.high.bit_length()):
        probe = ops.pointwise(middle, low, high)
        edge = ops.gather(edges, call.shape, [*range(edges.rank - 1), probe], wraps=False)
        goes_down = Call(call.shape, BOOL).map(is_before, values, edge, types=[dtype] * 2)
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
    return _search(call, edges, values, *how)


TABLE: dict[str, Lowering] = {
    "searchsorted": _search,
    "bucketize": _bucketize,
    **dict.fromkeys(("isin", "isin.Scalar_Tensor"), _is_in),
}
