"""Element types, shared by the manifest, the compiler and the loader."""

import math
from dataclasses import dataclass
from typing import Literal

Kind = Literal["bool", "int", "float"]


@dataclass(frozen=True)
class DType:
    name: str  # as PyTorch and NumPy spell it
    kind: Kind
    size: int
    code: int  # AIT_<NAME> in the C header
    is_checked: bool = False  # storing a finite value that is too large fails the call; a Cast leaves it unchanged
    is_tf32: bool = False  # a matmul, a convolution or an attention of this type may round its operands to 11 bits

    def __str__(self) -> str:
        return f"checked_{self.name}" if self.is_checked else self.precision

    @property
    def precision(self) -> str:
        """As `options.precision` spells it."""
        return "tf32" if self.is_tf32 else self.name

    @property
    def is_half(self) -> bool:
        return self.kind == "float" and self.size == 2

    @property
    def is_narrow(self) -> bool:
        """Whether it is a float that is only stored."""
        return self.kind == "float" and self.size < 4

    @property
    def arithmetic(self) -> "DType":
        """The type in which values stored as this one are computed."""
        return FLOAT32 if self.is_narrow or self.is_tf32 else self

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of a type that is not a float."""
        if self.kind == "bool":
            return 0, 1
        bits = 8 * self.size
        return (0, 2**bits - 1) if self.name.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)

    def identity(self, reduction: str) -> int | float:
        """The value that changes no sum, prod, max or min."""
        low, high = (-math.inf, math.inf) if self.kind == "float" else self.limits
        return {"sum": 0, "prod": 1, "max": low, "min": high}[reduction]


FLOAT32 = DType("float32", "float", 4, 1)
FLOAT16 = DType("float16", "float", 2, 2)
BFLOAT16 = DType("bfloat16", "float", 2, 3)
INT64 = DType("int64", "int", 8, 4)
INT32 = DType("int32", "int", 4, 5)
BOOL = DType("bool", "bool", 1, 6)
FLOAT64 = DType("float64", "float", 8, 7)
INT16 = DType("int16", "int", 2, 8)
INT8 = DType("int8", "int", 1, 9)
UINT8 = DType("uint8", "int", 1, 10)
FLOAT8 = DType("float8_e4m3fn", "float", 1, 0)  # for quantised values; no input or output has it
CHECKED_FLOAT16 = DType("float16", "float", 2, 2, is_checked=True)  # what `precision` narrows floats to
TF32 = DType("float32", "float", 4, 1, is_tf32=True)

BY_NAME = {dtype.name: dtype for dtype in (FLOAT32, FLOAT16, BFLOAT16, INT64, INT32, BOOL, FLOAT64, INT16, INT8, UINT8)}
STORED_BY_NAME = BY_NAME | {FLOAT8.name: FLOAT8}
BY_PRECISION = {dtype.precision: dtype for dtype in (FLOAT32, TF32, FLOAT16, BFLOAT16)}
MAX_RANK = 8
LARGE = 2**13  # masks are made of -1e4 and beyond, and a half type has no bits left for what is added to those
FLOAT16_OVERFLOW = 65520  # the least magnitude that rounds to infinity
