"""Logarithms and scalings that are exact at whole powers, where `floor` or `ceil` would show an error of one bit."""

import math

from aitbuild.dtypes import FLOAT32, INT32
from aitbuild.ir.scalar import Expr, apply, cast, constant, where

_LOG10_OF_2_HEAD = 1233 / 4096  # its products with exponents are exact
_LOG10_OF_2_TAIL = 4.605038981195214e-06


def log2(x: Expr) -> Expr:
    exponent, rest = _split(x)
    return exponent + apply("log", rest) * (1 / math.log(2))


def log10(x: Expr) -> Expr:
    exponent, rest = _split(x)
    return exponent * _LOG10_OF_2_HEAD + (exponent * _LOG10_OF_2_TAIL + apply("log", rest) * (1 / math.log(10)))


def _split(x: Expr) -> tuple[Expr, Expr]:
    """A whole exponent and a rest, such that `x` is exactly `2**exponent * rest`.

    The rest is from 1/4 to 4, unless `x` is beyond 2**122 or its inverse.
    """
    quarter = apply("round", apply("log", x) * (0.25 / math.log(2)))
    size = apply("abs", quarter)
    size = where(apply("less", size, 30), size, 30)  # also for NaN
    root = cast(apply("left_shift", 1, cast(size, INT32)), x.dtype)
    scale = (root * root) * (root * root)
    is_small = apply("less", quarter, 0)
    return where(is_small, size * -4, size * 4), where(is_small, x * scale, x / scale)


def scaled_by_power_of_two(x: Expr, exponent: Expr) -> Expr:
    """For a whole exponent. It goes in three steps, because the power may overflow where the product does not."""
    limit = constant(300 if x.dtype == FLOAT32 else 2200, x.dtype)  # beyond it, every product is 0 or infinite
    exponent = apply("minimum", apply("maximum", exponent, -limit), limit)
    third = apply("trunc", exponent / 3)
    factor = apply("pow", 2, third)
    return x * factor * factor * apply("pow", 2, exponent - third * 2)
