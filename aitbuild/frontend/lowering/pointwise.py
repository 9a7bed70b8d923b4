"""Arithmetic, comparisons, conversions and activations."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch

from aitbuild.formats import dtypes
from aitbuild.formats.dtypes import BOOL, DType
from aitbuild.frontend.lowering import powers
from aitbuild.frontend.lowering.call import Call, Lowering, Value
from aitbuild.frontend.tensors import UnsupportedError, from_torch, to_torch
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Index
from aitbuild.ir.scalar import FUNCTIONS, Const, Expr, apply, cast, constant, sigmoid, where

Formula = Callable[..., Expr]


def _primitive(name: str) -> Formula:
    return lambda *operands: apply(name, *operands)


def _in_result_type(formula: Formula) -> Lowering:
    return lambda call, *values: call.map(formula, *values)


def common_type(*values: Value) -> DType:
    def example(value: Value) -> Any:
        if isinstance(value, Node):
            return torch.empty([1] * min(value.rank, 1), dtype=to_torch(value.dtype.name))
        return 0 if isinstance(value, Index) else 0.0 if isinstance(value, Expr) else value

    first, second = map(example, values)
    return from_torch(torch.result_type(first, second))


def _comparison(primitive: str, swapped: bool = False) -> Lowering:
    def lower(call: Call, a: Value, b: Value) -> Node:
        common = common_type(a, b)

        def compare(*pair: Expr) -> Expr:
            # A half tensor is compared with a number as that number rounds to half.
            left, right = (cast(x, common) if isinstance(x, Const) else x for x in pair)
            return apply(primitive, right, left) if swapped else apply(primitive, left, right)

        return call.map(compare, a, b, types=[common] * 2)

    return lower


def _test(formula: Formula) -> Lowering:
    def lower(call: Call, x: Node) -> Node:
        return call.map(formula, x, types=[x.dtype if x.dtype.kind == "float" else dtypes.FLOAT32])

    return lower


def _convert(call: Call, x: Node, *_: Any) -> Node:
    return call.converted(x)


def _divide(call: Call, a: Value, b: Value, rounding: str | None = None) -> Node:
    if rounding == "trunc" and call.dtype.kind == "float":
        return call.map(lambda x, y: apply("trunc", x / y), a, b)
    return _division("div_floor" if rounding == "floor" else "div")(call, a, b)


def _division(primitive: str) -> Callable[[Call, Value, Value], Node]:
    def lower(call: Call, a: Value, b: Value) -> Node:
        if call.dtype.kind != "float":
            call.require_divisor(views.broadcast(b, call.shape) if isinstance(b, Node) and _may_be_empty(call) else b)
        elif primitive == "div_floor":  # a zero has the quotient's sign
            return call.map(lambda x, y: apply("copysign", apply(primitive, x, y), x / y), a, b)
        return call.map(_primitive(primitive), a, b)

    return lower


def _may_be_empty(call: Call) -> bool:
    return any(size.low == 0 for size in call.shape)


def power(x: Expr, y: Expr) -> Expr:
    special: dict[float, Callable[[], Expr]] = {1: lambda: x, 2: lambda: x * x, 3: lambda: x * x * x}
    if x.dtype.kind == "float":
        special |= {0.5: lambda: apply("sqrt", x), -0.5: lambda: apply("rsqrt", x), -1: lambda: _reciprocal(x)}
    return special[y.value]() if isinstance(y, Const) and y.value in special else apply("pow", x, y)


def _reciprocal(x: Expr) -> Expr:
    return apply("div", 1, x)


def _gelu(call: Call, x: Node, approximate: str) -> Node:
    if approximate == "tanh":
        return call.map(lambda v: v * 0.5 * (apply("tanh", (v + v * v * v * 0.044715) * math.sqrt(2 / math.pi)) + 1), x)
    return call.map(lambda v: v * 0.5 * (apply("erf", v * math.sqrt(0.5)) + 1), x)


def _clamp(call: Call, x: Node, low: Value | None = None, high: Value | None = None) -> Node:
    for primitive, limit in (("maximum", low), ("minimum", high)):
        if limit is not None:
            x = call.map(_primitive(primitive), limit, x)  # in this order a zero keeps its sign, as in eager
    return x


def _where(call: Call, condition: Node, chosen: Value, other: Value) -> Node:
    return call.map(where, condition, chosen, other, types=[BOOL, call.dtype, call.dtype])


def _logical(primitive: str) -> Lowering:
    return lambda call, *values: call.map(_primitive(primitive), *values, types=[BOOL] * len(values))


def _rounding(primitive: str) -> Lowering:
    return lambda call, x: call.map(_primitive(primitive), x) if x.dtype.kind == "float" else x


def _sign(x: Expr) -> Expr:
    return where(apply("less", 0, x), 1, where(apply("less", x, 0), constant(-1, x.dtype), 0))


def _dropout(call: Call, x: Node, probability: float, training: bool | None) -> Node:
    if training is not False and probability > 0:
        raise UnsupportedError("dropout that stays on in eval mode")
    return x


def _native_dropout(call: Call, x: Node, probability: float, training: bool | None) -> list[Node]:
    return [_dropout(call, x, probability, training), ops.generate(call.shape, constant(True, BOOL), BOOL)]


def _round(call: Call, x: Node, decimals: int) -> Node:
    if decimals < 0:
        return call.map(lambda v: apply("round", v / 10**-decimals) * 10**-decimals, x)
    return call.map(lambda v: apply("round", v * 10**decimals) / 10**decimals, x)


def _ldexp(call: Call, x: Node, exponent: Node) -> Node:
    if exponent.dtype.kind == "float" or x.dtype.kind != "float":
        return call.map(lambda value, by: value * apply("pow", 2, by), x, exponent)
    return call.map(powers.scaled_by_power_of_two, x, exponent, types=[call.dtype.arithmetic] * 2)


def _ignoring_nan(primitive: str) -> Formula:
    return lambda a, b: where(apply("not_equal", a, a), b, where(apply("not_equal", b, b), a, apply(primitive, a, b)))


_SAME_NAME = (
    *FUNCTIONS,
    *("neg", "abs", "mul", "minimum", "maximum", "atan2", "hypot", "copysign"),
)
_FORMULAS: dict[str, Formula] = {
    **{name: _primitive(name) for name in _SAME_NAME},
    **{f"bitwise_{name}": _primitive(f"bit_{name}") for name in ("and", "or", "xor", "not")},
    **{f"__{name}__": _primitive(f"bit_{name}") for name in ("and", "or", "xor")},
    **{f"bitwise_{side}_shift": _primitive(f"{side}_shift") for side in ("left", "right")},
    **{f"__{side[0]}shift__": _primitive(f"{side}_shift") for side in ("left", "right")},
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "exp2": lambda x: apply("pow", 2, x),
    "max.other": _primitive("maximum"),
    "min.other": _primitive("minimum"),
    "add": lambda a, b, alpha: a + b * alpha,
    "sub": lambda a, b, alpha: a - b * alpha,
    "rsub": lambda a, b, alpha: b - a * alpha,
    "pow": power,
    "_neg_view": operator.neg,
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "log2": powers.log2,
    "log10": powers.log10,
    "sign": _sign,
    "relu": lambda x: apply("maximum", 0, x),
    "leaky_relu": lambda x, slope: where(apply("less", 0, x), x, x * slope),
    "elu": lambda x, alpha, scale, inner: where(apply("less", 0, x), x, apply("expm1", x * inner) * alpha) * scale,
    "sigmoid": sigmoid,
    "silu": lambda x: x * sigmoid(x),
}

TABLE: dict[str, Lowering] = {
    **{name: _in_result_type(formula) for name, formula in _FORMULAS.items()},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc", "round")},
    **{f"logical_{name}": _logical(f"bit_{name}") for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(("div", "div.Tensor_mode", "div.Scalar_mode"), _divide),
    **dict.fromkeys(("_to_copy", "to.dtype", "to.device", "to.dtype_layout", "to.other", "type_as"), _convert),
    **dict.fromkeys(("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar"), _where),
    **dict.fromkeys(("clamp", "clamp_min", "hardtanh"), _clamp),
    **{name: _division(name) for name in ("remainder", "fmod")},
    "floor_divide": _division("div_floor"),
    "clamp_max": lambda call, x, high: _clamp(call, x, None, high),
    "masked_fill": lambda call, x, mask, value: _where(call, mask, value, x),
    "eq": _comparison("equal"),
    "ne": _comparison("not_equal"),
    "lt": _comparison("less"),
    "le": _comparison("less_equal"),
    "gt": _comparison("less", swapped=True),
    "ge": _comparison("less_equal", swapped=True),
    "isnan": _test(lambda x: apply("not_equal", x, x)),
    "isinf": _test(lambda x: apply("equal", apply("abs", x), math.inf)),
    "gelu": _gelu,
    "ldexp": _ldexp,
    "signbit": _test(lambda x: apply("less", apply("copysign", 1, x), 0)),
    "round.decimals": _round,
    "dropout": _dropout,
    "native_dropout": _native_dropout,
}
