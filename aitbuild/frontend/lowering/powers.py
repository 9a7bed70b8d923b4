"""Logarithms and scalings that are exact at whole powers, where `floor` or `ceil` would show an error of one bit."""

import math

from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir.scalar import Expr, apply, constant, where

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

    For a positive float32 of ordinary size, the rest is within a factor of the square root of 2 from 1.
    """
    is_small = apply("less", x, math.sqrt(0.5))
    lift = where(is_small, constant(2.0**64, x.dtype), 1)
    exponent, rest = where(is_small, constant(-128, x.dtype), 0), x * lift * lift
    for bits in (64, 32, 16, 8, 4, 2, 1):
        is_large = apply("less_equal", math.sqrt(0.5) * 2**bits, rest)
        exponent = exponent + where(is_large, constant(bits, x.dtype), 0)
        rest = rest * where(is_large, constant(2.0**-bits, x.dtype), 1)
    return exponent, rest


def scaled_by_power_of_two(x: Expr, exponent: Expr) -> Expr:
    """For a whole exponent. It goes in three steps, because the power may overflow where the product does not."""
    limit = constant(300 if x.dtype == FLOAT32 else 2200, x.dtype)  # beyond it, every product is 0 or infinite
    exponent = apply("minimum", apply("maximum", exponent, -limit), limit)
    third = apply("trunc", exponent / 3)
    factor = apply("pow", 2, third)
    return x * factor * factor * apply("pow", 2, exponent - third * 2)
