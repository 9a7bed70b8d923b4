"""Tensors made from nothing but numbers. They stay expressions, and so usually never reach memory."""

from collections.abc import Callable
from typing import Any

from aitbuild.formats.dtypes import FLOAT64, INT64
from aitbuild.frontend.lowering.call import Call, Lowering, Scalar, Value, as_expr
from aitbuild.frontend.lowering.rounding import fused_multiply_add
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, Index, combine
from aitbuild.ir.scalar import Expr, apply, cast, from_index, where
from aitbuild.ir.shapes import coords


def _filled_with(value: int) -> Lowering:
    return lambda call, *_: call.full(call.shape, value)


def _filled_from(position: int) -> Callable[..., Node]:
    return lambda call, *args: call.full(call.shape, args[position])


def _arange(call: Call, start: Scalar, step: Scalar) -> Node:
    """For an integer result, eager drops the fractions of the start and the step."""
    is_whole = call.dtype.kind != "float" or (isinstance(start, int | Index) and isinstance(step, int | Index))
    exact = INT64 if is_whole else FLOAT64
    position = cast(from_index(coords(call.shape)[0]), exact)
    value = position * as_expr(step, exact) + as_expr(start, exact)
    return ops.generate(call.shape, cast(value, call.dtype), call.dtype)


def _arange_with_step(call: Call, start: Scalar, end: Scalar, step: Scalar, *_: Any) -> Node:
    return _arange(call, start, step)


def _linspace(call: Call, start: Value, end: Value, *_: Any) -> Node:
    """The first half counts up from the start, and the second down from the end. Integers are found in float64."""
    [count], [number] = call.shape, coords(call.shape)
    dtype = call.dtype.arithmetic if call.dtype.kind == "float" else FLOAT64
    is_early = apply("less", from_index(number), from_index(combine("max", count // 2, ONE)))
    steps = cast(where(is_early, from_index(number), from_index(number + 1 - count)), dtype)
    gaps = cast(from_index(combine("max", count - 1, ONE)), dtype)

    def value(*ends: Expr) -> Expr:
        first, last = (cast(cast(x, call.dtype), dtype) for x in ends)
        return fused_multiply_add((last - first) / gaps, steps, where(is_early, first, last))

    ends = [views.broadcast(x, call.shape) if isinstance(x, Node) else x for x in (start, end)]
    return call.map(value, *ends)


TABLE: dict[str, Lowering] = {
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros"), _filled_with(0)),
    **dict.fromkeys(
        ("empty.memory_format", "empty_like", "new_empty", "new_empty_strided", "empty_strided", "empty_permuted"),
        _filled_with(0),
    ),
    **dict.fromkeys(("ones", "ones_like", "new_ones"), _filled_with(1)),
    **dict.fromkeys(("full", "full_like", "fill"), _filled_from(1)),
    "scalar_tensor": _filled_from(0),
    "new_full": _filled_from(2),
    **dict.fromkeys(("linspace", "linspace.Scalar_Tensor"), _linspace),
    "arange": lambda call, *_: _arange(call, 0, 1),
    "arange.start": lambda call, start, *_: _arange(call, start, 1),
    "arange.start_step": _arange_with_step,
}
