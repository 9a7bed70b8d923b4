"""Torch's symbolic sizes in terms of the manifest's dims."""

import functools
from collections.abc import Sequence
from typing import Any, NoReturn

import sympy
import torch
from torch.utils._sympy import functions as torch_functions

from aitbuild.formats.dtypes import FLOAT64, INT64
from aitbuild.formats.signature import DimRange, InputPort
from aitbuild.frontend.lowering.powers import log2
from aitbuild.frontend.tensors import DATA_DEPENDENT, UnsupportedError
from aitbuild.frontend.trace.scaled_sizes import scaled_size
from aitbuild.frontend.trace.spelling import as_python
from aitbuild.frontend.trace.trials import MOST_COMBINATIONS, Trials, combination_count, dims_in
from aitbuild.ir import index, scalar
from aitbuild.ir.computed import Computed
from aitbuild.ir.counted import counts_in
from aitbuild.ir.index import Binary, Index
from aitbuild.ir.module import describe_size, extent_index

_INDEX_OPERATORS = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "div"),
    **dict.fromkeys(("Mod", "PythonMod"), "mod"),
    "Min": "min",
    "Max": "max",
}
_REAL_PRIMITIVES = {
    "Add": "add",
    "Mul": "mul",
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "div"),
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "div_floor"),
    **dict.fromkeys(("Mod", "PythonMod"), "remainder"),
    "Min": "minimum",
    "Max": "maximum",
    "Abs": "abs",
    **dict.fromkeys(("Pow", "FloatPow", "PowByNatural"), "pow"),
    **dict.fromkeys(("FloorToInt", "floor"), "floor"),
    **dict.fromkeys(("CeilToInt", "ceiling"), "ceil"),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), "trunc"),
    "RoundToInt": "round",
    **{f"OpaqueUnaryFn_{name}": name for name in ("sqrt", "log", "exp")},
}


class Sizes:
    """The bounds of computed sizes hold only `within` a condition on the dims."""

    def __init__(
        self,
        dims: tuple[DimRange, ...],
        ports: Sequence[InputPort],
        traced: Sequence[torch.Tensor],
        within: scalar.Expr = scalar.TRUE,
    ) -> None:
        self.dims, self.within = dims, within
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
        exact = self._in_index_arithmetic(expr)
        if exact is not None and (expr.is_Add or expr.is_Mul or not _divides_by_a_dim(exact)):
            return exact
        value = scalar.cast(self._by_primitive(expr), INT64) if exact is None else scalar.from_index(exact)
        if any(counts_in(size) for part in scalar.walk(value) for size in part.indices):
            return exact or _refuse(f"float arithmetic on {DATA_DEPENDENT}")
        bounds = _bounds(value, self.within, self.dims)
        if exact is not None and (bounds is None or 2 * bounds[1] > exact.high):
            return exact  # otherwise its own bounds are too loose, as those of h * 64 // max(h, w) are
        if bounds is None:
            _refuse(f"the size {self.in_words(expr)}, over so many combinations of dims; lower a max")
        return Computed(self.in_words(expr), *bounds, value).as_index

    def in_words(self, expr: sympy.Basic) -> str:
        """As Python writes it, with the manifest's dims."""
        return as_python(expr, {symbol: describe_size(size, self.dims) for symbol, size in self.symbols.items()})

    def _in_index_arithmetic(self, expr: sympy.Basic) -> Index | None:
        name = type(expr).__name__
        if name in ("FloorToInt", "CeilToInt", "TruncToInt") and isinstance(expr.args[0], torch_functions.IntTrueDiv):
            top, bottom = map(self.index, expr.args[0].args)
            if bottom.low > 0 and index.is_nonnegative(top):
                return (top + bottom - 1) // bottom if name == "CeilToInt" else top // bottom
        elif name in ("FloorToInt", "TruncToInt"):
            return self._scaled(expr.args[0])
        elif name in ("Add", "Mul", "Identity") and expr.is_integer:
            return (index.total if name == "Add" else index.product)(map(self.index, expr.args))
        elif name in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] >= 0:
            return index.product([self.index(expr.args[0])] * int(expr.args[1]))
        elif name in _INDEX_OPERATORS:
            operator, args = _INDEX_OPERATORS[name], list(map(self.index, expr.args))
            if operator in ("min", "max") or args[1].low >= 0:
                return functools.reduce(functools.partial(index.combine, operator), args)
        return None

    def _scaled(self, expr: sympy.Expr) -> Index | None:
        factor, rest = expr.as_coeff_Mul()
        if type(rest).__name__ != "ToFloat" or factor <= 0:
            return None
        size = self.index(rest.args[0])
        return scaled_size(size, float(factor)) if size.low >= 0 else None

    def depends_on_data(self, value: object) -> bool:
        is_symbolic = isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
        return is_symbolic and not value.node.expr.free_symbols <= self.symbols.keys()  # type: ignore[attr-defined]

    def real_of(self, expr: sympy.Basic) -> scalar.Expr:
        name = type(expr).__name__
        if expr.is_Number:
            return scalar.constant(float(expr), FLOAT64)
        if name == "ToFloat":
            return self.real_of(expr.args[0])
        if isinstance(expr, sympy.Symbol) or (expr.is_integer and name in _INDEX_OPERATORS):
            return scalar.cast(scalar.from_index(self.index(expr)), FLOAT64)
        return self._by_primitive(expr)

    def _by_primitive(self, expr: sympy.Basic) -> scalar.Expr:
        """In float64, which holds every size exactly."""
        if (name := type(expr).__name__) == "OpaqueUnaryFn_log2":
            return log2(self.real_of(expr.args[0]))
        if name not in _REAL_PRIMITIVES:
            _refuse(f"the size arithmetic {self.in_words(expr)}")
        first, *rest = map(self.real_of, expr.args)
        primitive = functools.partial(scalar.apply, _REAL_PRIMITIVES[name])
        return functools.reduce(primitive, rest, first) if rest else primitive(first)


def _refuse(what: str) -> NoReturn:
    raise UnsupportedError(what)


def _divides_by_a_dim(size: Index) -> bool:
    return any(isinstance(x, Binary) and x.operator == "div" and not x.right.is_const for x in size.atoms)


@functools.cache
def _bounds(value: scalar.Expr, within: scalar.Expr, dims: tuple[DimRange, ...]) -> tuple[int, int] | None:
    """By trying every size. None if those are too many."""
    if combination_count(dims_in(dims, value, within)) > MOST_COMBINATIONS:
        within = scalar.TRUE
    if combination_count(used := dims_in(dims, value, within)) > MOST_COMBINATIONS:
        return None
    batches = (trials.where(within).values(value) for trials in Trials.in_batches(used))
    ends = [int(end) for values in batches if values.size for end in (values.min(), values.max())]
    return min(ends, default=0), max(ends, default=0)
