"""Torch's symbolic expressions as the model's Python would have them, for messages."""

from collections.abc import Mapping
from typing import Any

import sympy
from sympy.printing.str import StrPrinter

_CALLS = {"FloorToInt": "floor", "CeilToInt": "ceil", "RoundToInt": "round", "TruncToInt": "int"}
_CALLS |= {"Min": "min", "Max": "max"}
_INFIXES = {"IntTrueDiv": "/", "FloatTrueDiv": "/", "PythonMod": "%", "Mod": "%", "Equality": "==", "Unequality": "!="}


def as_python(expr: sympy.Basic, names: Mapping[sympy.Symbol, str]) -> str:
    return str(_Printer(names).doprint(expr))


class _Printer(StrPrinter):  # type: ignore[misc]
    def __init__(self, names: Mapping[sympy.Symbol, str]) -> None:
        super().__init__()
        self._names = names

    def _print(self, expr: Any, **options: Any) -> str:
        kind = type(expr).__name__
        if isinstance(expr, sympy.Symbol) and expr in self._names:
            return f"({self._names[expr]})" if " " in self._names[expr] else self._names[expr]
        if kind == "ToFloat":
            return self._operand(expr.args[0])
        if kind in _CALLS:
            return f"{_CALLS[kind]}({', '.join(sorted(map(self._print, expr.args)))})"
        if kind in _INFIXES:
            return f" {_INFIXES[kind]} ".join(map(self._operand, expr.args))
        return repr(float(expr)) if isinstance(expr, sympy.Float) else str(super()._print(expr, **options))

    def _operand(self, expr: sympy.Basic) -> str:
        is_compound = expr.is_Add or expr.is_Mul or type(expr).__name__ in _INFIXES
        return f"({self._print(expr)})" if is_compound else self._print(expr)
