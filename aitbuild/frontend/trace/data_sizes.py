"""Gives a meaning to the symbols that torch makes for numbers and sizes that depend on the data."""

import contextlib
from collections.abc import Iterable
from typing import Any
from unittest import mock

import sympy
import torch

from aitbuild.frontend.lowering import selections
from aitbuild.frontend.lowering.call import Call
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.frontend.trace.sizes import Sizes
from aitbuild.ir import ops
from aitbuild.ir.counted import counted, counts_in
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Index, combine, const
from aitbuild.ir.scalar import apply, from_index
from aitbuild.ir.shapes import Shape

_UNKNOWN = 1 << 30  # the magnitude of a number of which the model says nothing


class DataSizes:
    """It adds to `sizes`, in which such a symbol is then like any other."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes = sizes
        self._numbers: dict[sympy.Symbol, tuple[Node, Any]] = {}  # each with torch's record of what is known of it
        self._chosen: set[sympy.Expr] = set()

    def add_number(self, call: Call, example: Any, value: Node) -> None:
        """From `item`. Torch may have found it equal to something else, which the call must then check."""
        if not isinstance(example, torch.SymInt):
            return
        if (expr := example.node.expr).is_Symbol and expr not in self._sizes.symbols and expr not in self._numbers:
            self._numbers[expr] = value, example.node.shape_env
        elif expr is not example.node._expr and self.resolves([example]):
            same = from_index(self._sizes.size(example))
            call.require(ops.pointwise(lambda x: apply("equal", x, same), value), "the model's assertion failed")

    def add_choice(self, example: Any) -> None:
        """A result of a `cond`, whose size may be either side's."""
        self._chosen.update(size.node.expr for size in example.shape if isinstance(size, torch.SymInt))

    def is_assumed(self, condition: Any) -> bool:
        """Torch asserts that such a size is 2 or more only because it takes every dynamic size to be."""
        return isinstance(condition, torch.SymBool) and any(condition.node.expr == (x >= 2) for x in self._chosen)

    def resolves(self, sizes: Iterable[Any]) -> bool:
        """Whether all their symbols have a meaning, once the numbers among them have become sizes."""
        symbols = {x for size in sizes if isinstance(size, torch.SymInt) for x in size.node.expr.free_symbols}
        for symbol in sorted(symbols & self._numbers.keys() - self._sizes.symbols.keys(), key=str):
            self._sizes.symbols[symbol] = self._as_size(symbol)
        return symbols <= self._sizes.symbols.keys()

    def shape(self, example: torch.Tensor) -> Shape:
        self.resolves(example.shape)
        shape = self._sizes.shape(example)
        if any(counts_in(size) and size.high >= _UNKNOWN // 2 for size in shape):
            raise UnsupportedError(
                "a size that is read from a tensor has no bound; state one, as in torch._check(n <= 100)"
            )
        return shape

    def fitted(self, call: Call, x: Node, example: torch.Tensor) -> Node:
        """A result whose sizes are of its own making, with torch's spelling of them."""
        if x.rank != example.dim():  # a result that was not asked for, whose shape torch leaves open
            return call.full(self.shape(example), 0)
        for own, size in zip(x.shape, example.shape, strict=True):
            if not self.resolves([size]):
                factor, symbol = size.node.expr.as_coeff_Mul()  # type: ignore[attr-defined]
                twin = self._equal_to(symbol, size.node.shape_env)  # type: ignore[attr-defined]
                self._sizes.symbols[symbol] = twin or own // int(factor)
        return selections.with_shape(call, x, self.shape(example))

    def forgetting(self) -> contextlib.ExitStack:
        """A context after which the symbols that it defined are free again, as a subgraph's must be."""
        stack = contextlib.ExitStack()
        for table in (self._sizes.symbols, self._numbers):
            stack.enter_context(mock.patch.dict(table))
        return stack

    def _equal_to(self, symbol: sympy.Symbol, environment: Any) -> Index | None:
        """A known size that it must equal, as when two selections are added."""
        relations = (check.expr for checks in environment.deferred_runtime_asserts.values() for check in checks)
        for relation in (x for x in relations if isinstance(x, sympy.Eq) and symbol in x.args):
            other = relation.rhs if relation.lhs == symbol else relation.lhs
            if other.free_symbols <= self._sizes.symbols.keys():
                return self._sizes.index(other)
        return None

    def _as_size(self, symbol: sympy.Symbol) -> Index:
        """The model's assertions give its range, and fail the call if it is outside."""
        value, environment = self._numbers[symbol]
        known = environment.var_to_range[symbol]
        least, bound = int(max(known.lower, -_UNKNOWN)), const(int(min(known.upper, _UNKNOWN)))
        for check in environment.deferred_runtime_asserts.get(symbol, ()):
            relation = check.expr
            is_limit = isinstance(relation, sympy.Le | sympy.Lt | sympy.Ge | sympy.Gt) and relation.lts == symbol
            if is_limit and relation.gts.free_symbols <= self._sizes.symbols.keys():
                bound = combine("min", bound, self._sizes.index(relation.gts))
        clamped = ops.pointwise(lambda x: apply("maximum", apply("minimum", x, from_index(bound)), least), value)
        return counted(clamped, bound, least)
