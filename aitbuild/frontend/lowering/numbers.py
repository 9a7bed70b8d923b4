"""Python's arithmetic on numbers that `item` takes from tensors. Each stays a tensor with no axes."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from aitbuild.formats.dtypes import BOOL, FLOAT64, INT64, DType
from aitbuild.frontend.lowering.call import Call, Value
from aitbuild.frontend.tensors import DATA_DEPENDENT, UnsupportedError
from aitbuild.ir import views
from aitbuild.ir.graph import Node
from aitbuild.ir.scalar import Expr, apply, where

NUMBER_TYPES = {torch.SymInt: INT64, torch.SymFloat: FLOAT64, torch.SymBool: BOOL}
_CONVERSIONS = (torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default, torch.sym_float, math.trunc)
_DIVISIONS = {operator.truediv: "div", operator.floordiv: "div_floor", operator.mod: "remainder"}
_PRIMITIVES: dict[Callable[..., Any], str] = {
    **{getattr(operator, name): name for name in ("add", "sub", "mul", "neg", "abs", "pow")},
    **_DIVISIONS,
    operator.and_: "bit_and",
    operator.or_: "bit_or",
    torch.sym_not: "bit_not",
    torch.sym_max: "maximum",
    torch.sym_min: "minimum",
    torch._sym_sqrt: "sqrt",  # type: ignore[attr-defined]
}
_COMPARISONS: dict[Callable[..., Any], Callable[[Expr, Expr], Expr]] = {
    operator.eq: lambda a, b: apply("equal", a, b),
    operator.ne: lambda a, b: apply("not_equal", a, b),
    operator.lt: lambda a, b: apply("less", a, b),
    operator.le: lambda a, b: apply("less_equal", a, b),
    operator.gt: lambda a, b: apply("less", b, a),
    operator.ge: lambda a, b: apply("less_equal", b, a),
}


def lower_number(call: Call, target: Any, values: Sequence[Value]) -> Node:
    if target in _CONVERSIONS and isinstance(values[0], Node):
        return call.converted(views.reshape(values[0], ()))
    if target in _COMPARISONS:
        return call.map(_COMPARISONS[target], *values, types=[_compared_as(values)] * 2)
    if target is torch.sym_ite:
        return call.map(where, *values, types=[BOOL, call.dtype, call.dtype])
    if target not in _PRIMITIVES:
        raise UnsupportedError(DATA_DEPENDENT)
    if target in _DIVISIONS:
        call.require_divisor(values[1], "a Python number is divided by zero")
    return call.map(lambda *operands: apply(_PRIMITIVES[target], *operands), *values)


def _compared_as(values: Sequence[Value]) -> DType:
    are_floats = (x.dtype.kind == "float" if isinstance(x, Node | Expr) else isinstance(x, float) for x in values)
    return FLOAT64 if any(are_floats) else INT64
