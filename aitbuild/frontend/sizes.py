"""Torch's symbolic sizes in terms of the manifest's dims, and the conditions that tracing put on them."""

import functools
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any

import sympy
import torch
from torch.utils._sympy import functions as torch_functions

from aitbuild.dtypes import FLOAT64
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import index, scalar
from aitbuild.ir.index import Atom, Index
from aitbuild.ir.module import dim_atom, extent_index
from aitbuild.manifest.project import Project
from aitbuild.signature import DimRange, InputPort

_INDEX_OPERATORS = {
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "div"),
    **dict.fromkeys(("Mod", "PythonMod"), "mod"),
    **{"Min": "min", "Max": "max"},
}
_REAL_PRIMITIVES = {
    **{"Add": "add", "Mul": "mul", "IntTrueDiv": "div", "FloatTrueDiv": "div", "Min": "minimum", "Max": "maximum"},
    **{"Pow": "pow", "FloatPow": "pow", "OpaqueUnaryFn_sqrt": "sqrt", "OpaqueUnaryFn_log": "log"},
}
_MOST_TRIALS = 100_000


class Sizes:
    def __init__(self, dims: tuple[DimRange, ...], ports: Sequence[InputPort], traced: Sequence[torch.Tensor]) -> None:
        self._dims = dims
        self._symbols: dict[sympy.Symbol, Index] = {}
        self._axes: list[tuple[sympy.Expr, Index]] = []
        self._environment: Any = None
        for port, tensor in zip(ports, traced, strict=True):
            for extent, size in zip(port.shape, tensor.shape, strict=True):
                declared = extent_index(extent, dims)
                self._axes.append((size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size), declared))
                if isinstance(size, torch.SymInt):
                    self._environment = size.node.shape_env
                    if isinstance(size.node.expr, sympy.Symbol):
                        self._symbols.setdefault(size.node.expr, declared)

    def shape(self, tensor: torch.Tensor) -> tuple[Index, ...]:
        return tuple(self.size(size) for size in tensor.shape)

    def size(self, value: int | torch.SymInt) -> Index:
        return self._index(value.node.expr) if isinstance(value, torch.SymInt) else index.const(value)

    def real(self, value: torch.SymFloat) -> scalar.Expr:
        return self._real(value.node.expr)

    def require_conditions(self, project: Project) -> None:
        """The graph is only right where tracing's conditions hold, so each must hold over the dims' whole ranges."""
        for traced, declared in self._axes:
            self._require(project, "==", self._index(traced), declared)
        if self._environment is None:
            return
        conditions = [guard.expr for guard in self._environment.guards]
        conditions += [check.expr for checks in self._environment.deferred_runtime_asserts.values() for check in checks]
        for condition in conditions:
            condition = self._environment.replace(condition)
            if condition.free_symbols <= self._symbols.keys():
                self._require_condition(project, condition)

    def _require_condition(self, project: Project, condition: sympy.Basic) -> None:
        if isinstance(condition, sympy.Rel):
            try:
                return self._require(project, condition.rel_op, self._index(condition.lhs), self._index(condition.rhs))
            except UnsupportedError:
                pass  # not integer arithmetic: sympy evaluates it below
        symbols = sorted(condition.free_symbols, key=str)
        values = [self._symbols[symbol] for symbol in symbols]
        for trial in self._trials(values, most=2_000):
            if not condition.subs({s: v.evaluate(trial) for s, v in zip(symbols, values, strict=True)}):
                named = condition.subs({s: sympy.Symbol(self._show(v)) for s, v in zip(symbols, values, strict=True)})
                raise self._refusal(project, str(named), trial)

    def _require(self, project: Project, relation: str, left: Index, right: Index) -> None:
        gap = left - right
        above, below = index.is_nonnegative(gap - 1), index.is_nonnegative(-gap - 1)
        proved, test = {
            "==": (gap is index.ZERO, lambda n: n == 0),
            "!=": (above or below, lambda n: n != 0),
            "<": (below, lambda n: n < 0),
            ">": (above, lambda n: n > 0),
            "<=": (index.is_nonnegative(-gap), lambda n: n <= 0),
            ">=": (index.is_nonnegative(gap), lambda n: n >= 0),
        }[relation]
        for trial in () if proved else self._trials([gap], _MOST_TRIALS):
            if not test(gap.evaluate(trial)):
                raise self._refusal(project, f"{self._show(left)} {relation} {self._show(right)}", trial)

    def _trials(self, values: list[Index], most: int) -> Iterator[dict[Atom, int]]:
        """Every combination of the dims involved; where those are too many, the corners and a seeded sample."""
        atoms = [atom for atom in map(dim_atom, self._dims) if any(atom in value.atoms for value in values)]
        ranges = [range(atom.low, atom.high + 1) for atom in atoms]
        combinations: Iterator[Sequence[int]] = itertools.product(*ranges)
        if math.prod(map(len, ranges)) > most:
            choose = random.Random(0).choice
            corners = itertools.product(*([*sizes[:3], *sizes[-2:]] for sizes in ranges))
            combinations = itertools.chain(corners, ([choose(sizes) for sizes in ranges] for _ in range(most)))
        for combination in combinations:
            trial: dict[Atom, int] = dict(zip(atoms, combination, strict=True))
            # Tracing takes every size to be 2 or more. Verification runs the sizes of 1.
            if all(size.evaluate(trial) > 1 for size in self._symbols.values() if {*size.atoms} <= trial.keys()):
                yield trial

    def _refusal(self, project: Project, condition: str, trial: dict[Atom, int]) -> Exception:
        sizes = {dim.name: trial[atom] * dim.multiple_of for dim in self._dims if (atom := dim_atom(dim)) in trial}
        example = " and ".join(f"{name} is {size}" for name, size in sizes.items())
        return project.error(
            ("dims", *list(sizes)[:1]),
            f"the model as traced needs {condition}, which is false when {example}; change min, max or multiple_of",
        )

    def _show(self, value: Index) -> str:
        units = {dim.name: dim.multiple_of for dim in self._dims}

        def spell(atom: Atom) -> str:
            if not isinstance(atom, index.Binary):
                return atom.text if units[atom.text] == 1 else f"({atom.text} / {units[atom.text]})"
            left, right = (f"({text})" if " " in (text := self._show(part)) else text for part in atom.parts)
            sign = {"div": "//", "mod": "%"}.get(atom.operator)
            return f"({left} {sign} {right})" if sign else f"{atom.operator}({left}, {right})"

        return value.format(spell)

    def _index(self, expr: sympy.Basic) -> Index:
        if isinstance(expr, sympy.Integer):
            return index.const(int(expr))
        if isinstance(expr, sympy.Symbol):
            if expr not in self._symbols:
                raise UnsupportedError("a size or a number that depends on the values in a tensor")
            return self._symbols[expr]
        name = type(expr).__name__
        if name in ("FloorToInt", "CeilToInt", "TruncToInt") and isinstance(expr.args[0], torch_functions.IntTrueDiv):
            top, bottom = map(self._index, expr.args[0].args)
            if bottom.low > 0 and index.is_nonnegative(top):
                return (top + bottom - 1) // bottom if name == "CeilToInt" else top // bottom
        elif name in ("Add", "Mul", "Identity"):
            return (index.total if name == "Add" else index.product)(map(self._index, expr.args))
        elif name in ("Pow", "PowByNatural") and expr.args[1].is_Integer and expr.args[1] >= 0:
            return index.product([self._index(expr.args[0])] * int(expr.args[1]))
        elif name in _INDEX_OPERATORS:
            operator, args = _INDEX_OPERATORS[name], list(map(self._index, expr.args))
            if operator in ("min", "max") or args[1].low > 0:
                return functools.reduce(functools.partial(index.combine, operator), args)
        raise UnsupportedError(f"the size arithmetic {expr}")

    def _real(self, expr: sympy.Basic) -> scalar.Expr:
        name = type(expr).__name__
        if expr.is_Number:
            return scalar.constant(float(expr), FLOAT64)
        if name == "ToFloat":
            return self._real(expr.args[0])
        if name not in _REAL_PRIMITIVES:
            return scalar.cast(scalar.from_index(self._index(expr)), FLOAT64)
        first, *rest = map(self._real, expr.args)
        primitive = functools.partial(scalar.apply, _REAL_PRIMITIVES[name])
        return functools.reduce(primitive, rest, first) if rest else primitive(first)
