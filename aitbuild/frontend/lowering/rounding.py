"""Arithmetic whose last bit matters, because a pixel or an integer is chosen by it."""

from aitbuild.formats.dtypes import FLOAT32, FLOAT64
from aitbuild.ir.scalar import Expr, cast


def fused_multiply_add(a: Expr, b: Expr, addend: Expr | float) -> Expr:
    """`a * b + addend`, rounded once as in eager's CPU kernels, whether or not the compiler fuses it.

    In float64, `b` must have at most 24 significant bits.
    """
    dtype = a.dtype
    addend = cast(addend, FLOAT64) if isinstance(addend, Expr) else addend
    if dtype == FLOAT32:
        return cast(cast(a, FLOAT64) * cast(b, FLOAT64) + addend, dtype)
    head = cast(cast(a, FLOAT32), FLOAT64)  # each part's product is exact
    return (head * b + addend) + (a - head) * b
