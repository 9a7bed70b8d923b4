"""Rounds a matmul's rows to 8 bits, each with a scale of its own."""

from aitbuild.formats.dtypes import FLOAT8, FLOAT32, INT8, INT32
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Coding, Node
from aitbuild.ir.scalar import Expr, apply, cast, where

_TYPES = {"int8": (INT8, 127.0), "fp8": (FLOAT8, 448.0)}  # each with its largest code
_LEAST_PEAK = 2.0**-100  # whose reciprocal is still finite


def suits(coding: Coding, activations: str) -> bool:
    """Whether such weights and activations can be multiplied as bytes. An int8 code less its zero is none."""
    if activations == "fp8":
        return coding.format == "fp8"
    return coding.format == "int4" or (coding.format == "int8" and not coding.has_zeros)


def rounded_rows(a: Node, activations: str) -> tuple[Node, Node]:
    """The codes, and a column of scales. A row that holds NaN or an infinity has the scale NaN."""
    dtype, largest = _TYPES[activations]
    # In the shape that its producer has, so that a norm's kernel can do this too.
    whole = a.base if a.base.shape[-1:] == a.shape[-1:] and a.op is views.reshape(a.base, a.shape).op else a
    highest = ops.reduce("max", ops.pointwise(lambda x: apply("abs", x), whole), [whole.rank - 1])
    peaks = ops.pointwise(lambda peak: apply("maximum", peak, _LEAST_PEAK) + (peak - peak), highest)
    factors = ops.pointwise(lambda peak: apply("div", largest, peak), peaks)

    def code(x: Expr, factor: Expr) -> Expr:
        scaled = where(apply("equal", factor, factor), x * factor, 0)
        return (
            cast(scaled, dtype) if dtype == FLOAT8 else cast(apply("round", scaled), INT32)
        )  # through which a CPU vectorises

    codes = ops.pointwise(code, whole, factors, dtype=dtype)
    scales = ops.pointwise(lambda peak: peak / largest, peaks, dtype=FLOAT32)
    return views.reshape(codes, a.shape), views.reshape(scales, (a.shape[0], 1))
