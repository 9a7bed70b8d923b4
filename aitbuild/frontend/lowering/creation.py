"""Tensors made from nothing but numbers. They stay expressions, and so usually never reach memory."""

from collections.abc import Callable
from typing import Any

from aitbuild.dtypes import FLOAT64, INT64
from aitbuild.frontend.lowering.call import Call, Lowering, Scalar, as_expr
from aitbuild.ir import ops
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Index
from aitbuild.ir.scalar import cast, from_index
from aitbuild.ir.shapes import coords


def _filled_with(value: int) -> Lowering:
    return lambda call, *_: call.full(call.shape, value)


def _filled_from(position: int) -> Callable[..., Node]:
    return lambda call, *args: call.full(call.shape, args[position])


def _arange(call: Call, start: Scalar, step: Scalar) -> Node:
    exact = INT64 if isinstance(start, int | Index) and isinstance(step, int | Index) else FLOAT64
    position = cast(from_index(coords(call.shape)[0]), exact)
    value = position * as_expr(step, exact) + as_expr(start, exact)
    return ops.generate(call.shape, cast(value, call.dtype), call.dtype)


def _arange_with_step(call: Call, start: Scalar, end: Scalar, step: Scalar, *_: Any) -> Node:
    return _arange(call, start, step)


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
    "arange": lambda call, *_: _arange(call, 0, 1),
    "arange.start": lambda call, start, *_: _arange(call, start, 1),
    "arange.start_step": _arange_with_step,
}
