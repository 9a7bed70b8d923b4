"""Sizes that are spelt differently, and that are equal wherever a path is taken, as after `if h * w == 24`."""

from typing import Any

import sympy

from aitbuild.frontend.lowering.complex_numbers import each_node
from aitbuild.frontend.trace.sizes import Sizes
from aitbuild.frontend.trace.trials import MOST_COMBINATIONS, Trials, combination_count, dims_in
from aitbuild.ir import views
from aitbuild.ir.counted import counts_in
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ZERO, Index
from aitbuild.ir.scalar import all_of, apply, from_index
from aitbuild.ir.shapes import Shape, coords


class EqualSizes:
    def __init__(self, sizes: Sizes) -> None:
        self._dims, self._within, self._is_needed = sizes.dims, sizes.within, _has_unsolved_equations(sizes)
        self._known: dict[Index, bool] = {ZERO: True}

    def spelt_alike(self, arguments: list[Any], result: Shape) -> list[Any]:
        """An operator's arguments, in which equal sizes have one spelling: the result's, if it has that size."""
        spellings = list(result)

        def respelt(x: Node) -> Node:
            spellings.extend(x.shape)
            shape = tuple(next(other for other in spellings if self._is_zero(size - other)) for size in x.shape)
            return x if shape == x.shape else views.view(x, shape, coords(shape), coords(x.shape))

        return each_node(respelt, arguments) if self._is_needed else arguments

    def _is_zero(self, gap: Index) -> bool:
        if gap not in self._known:
            self._known[gap] = gap.low <= 0 <= gap.high and not counts_in(gap) and self._is_never_other(gap)
        return self._known[gap]

    def _is_never_other(self, gap: Index) -> bool:
        """A path may serve where its own trace's equations fail, so only trying every size can tell."""
        fails = all_of(self._within, apply("not_equal", from_index(gap), 0))
        dims = dims_in(self._dims, fails)
        if (failures := Trials.of(dims).where(fails)) or failures.is_complete:
            return not failures
        return combination_count(dims) <= MOST_COMBINATIONS and not any(x.where(fails) for x in Trials.in_batches(dims))


def _has_unsolved_equations(sizes: Sizes) -> bool:
    """Where torch can solve one for a size, it gives both sides one spelling itself."""
    if (environment := sizes.environment) is None:
        return False
    checks = (check for own in environment.deferred_runtime_asserts.values() for check in own)
    conditions = (environment.replace(x.expr) for x in (*environment.guards, *checks))
    return any(isinstance(x, sympy.Eq) and x.free_symbols <= sizes.symbols.keys() for x in conditions)
