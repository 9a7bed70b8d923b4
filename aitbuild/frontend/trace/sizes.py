"""Torch's symbolic sizes in terms of the manifest's dims."""

import functools
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions as torch_functions

from aitbuild.formats.dtypes import FLOAT64
from aitbuild.formats.signature import DimRange, InputPort
from aitbuild.frontend.tensors import DATA_DEPENDENT, UnsupportedError
from aitbuild.frontend.trace.scaled_sizes import scaled_size
from aitbuild.ir import index, scalar
from aitbuild.ir.index import Index
from aitbuild.ir.module import extent_index

_INDEX_OPERATORS = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "div"),
    **dict.fromkeys(("Mod", "PythonMod"), "mod"),
    "Min": "min",
    "Max": "max",
}
_REAL_PRIMITIVES = {
    "Add": "add",
    "Mul": "mul",
    "IntTrueDiv": "div",
    "FloatTrueDiv": "div",
    "Min": "minimum",
    "Max": "maximum",
    "Pow": "pow",
    "FloatPow": "pow",
    "OpaqueUnaryFn_sqrt": "sqrt",
    "OpaqueUnaryFn_log": "log",
}


class Sizes:
    def __init__(self, dims: tuple[DimRange, ...], ports: Sequence[InputPort], traced: Sequence[torch.Tensor]) -> None:
        self.dims = dims
        self.symbols: dict[sympy.Symbol, Index] = {}
        self.axes: list[tuple[sympy.Expr, Index]] = []  # each input size, as traced and as declared
        self.environment: Any = None
        for port, tensor in zip(ports, traced, strict=True):
            for extent, size in zip(port.shape, tensor.shape, strict=True):
                declared = extent_index(extent, dims)
                self.axes.append((size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size), declared))
                if isinstance(size, torch.SymInt):
                    self.environment = size.node.shape_env
                    # Conditions name the symbol that the size had before tracing found it equal to something.
                    for symbol in (size.node._expr, size.node.expr):
                        if isinstance(symbol, sympy.Symbol):
                            self.symbols.setdefault(symbol, declared)

    def shape(self, tensor: torch.Tensor) -> tuple[Index, ...]:
        return tuple(self.size(size) for size in tensor.shape)

    def size(self, value: int | torch.SymInt) -> Index:
        return self.index(value.node.expr) if isinstance(value, torch.SymInt) else index.const(value)

    def real(self, value: torch.SymFloat) -> scalar.Expr:
        return self.real_of(value.node.expr)

    def index(self, expr: sympy.Basic) -> Index:
        if isinstance(expr, sympy.Integer):
            return index.const(int(expr))
        if isinstance(expr, sympy.Symbol):
            if expr not in self.symbols:
                raise UnsupportedError(DATA_DEPENDENT)
            return self.symbols[expr]
        name = type(expr).__name__
        if name in ("FloorToInt", "CeilToInt", "TruncToInt") and isinstance(expr.args[0], torch_functions.IntTrueDiv):
            top, bottom = map(self.index, expr.args[0].args)
            if bottom.low > 0 and index.is_nonnegative(top):
                return (top + bottom - 1) // bottom if name == "CeilToInt" else top // bottom
        elif name in ("FloorToInt", "TruncToInt") and (scaled := self._scaled(expr.args[0])) is not None:
            return scaled
        elif name in ("Add", "Mul", "Identity"):
            return (index.total if name == "Add" else index.product)(map(self.index, expr.args))
        elif name in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] >= 0:
            return index.product([self.index(expr.args[0])] * int(expr.args[1]))
        elif name in _INDEX_OPERATORS:
            operator, args = _INDEX_OPERATORS[name], list(map(self.index, expr.args))
            if operator in ("min", "max") or args[1].low > 0:
                return functools.reduce(functools.partial(index.combine, operator), args)
        raise UnsupportedError(f"the size arithmetic {expr}")

    def _scaled(self, expr: sympy.Expr) -> Index | None:
        factor, rest = expr.as_coeff_Mul()
        if type(rest).__name__ != "ToFloat" or factor <= 0:
            return None
        return scaled_size(self.index(rest.args[0]), float(factor))

    def depends_on_data(self, value: object) -> bool:
        is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
        return is_symbolic and not value.node.expr.free_symbols <= self.symbols.keys()  # type: ignore[attr-defined]

    def real_of(self, expr: sympy.Basic) -> scalar.Expr:
        name = type(expr).__name__
        if expr.is_Number:
            return scalar.constant(float(expr), FLOAT64)
        if name == "ToFloat":
            return self.real_of(expr.args[0])
        if name not in _REAL_PRIMITIVES:
            return scalar.cast(scalar.from_index(self.index(expr)), FLOAT64)
        first, *rest = map(self.real_of, expr.args)
        primitive = functools.partial(scalar.apply, _REAL_PRIMITIVES[name])
        return functools.reduce(primitive, rest, first) if rest else primitive(first)
