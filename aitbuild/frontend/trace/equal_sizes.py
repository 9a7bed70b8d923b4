"""Sizes that are spelt differently, and that a trace's conditions make equal, as `h * w == 24` does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy

from aitbuild.formats.signature import DimRange
from aitbuild.frontend.lowering.complex_numbers import each_node
from aitbuild.frontend.tensors import UnsupportedError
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
        self._dims, self._gaps = sizes.dims, _gaps_that_are_zero(sizes)
        self._holds = all_of(sizes.within, *(apply("equal", from_index(gap), 0) for gap in self._gaps))
        self._trials: dict[tuple[DimRange, ...], Trials] = {}
        self._known: dict[Index, bool] = {}

    def spelt_alike(self, arguments: list[Any], result: Shape) -> list[Any]:
        """An operator's arguments, in which equal sizes have one spelling: the result's, if it has that size."""
        spellings = list(result)

        def respelt(x: Node) -> Node:
            spellings.extend(x.shape)
            shape = tuple(next(other for other in spellings if self._is_zero(size - other)) for size in x.shape)
            return x if shape == x.shape else views.view(x, shape, coords(shape), coords(x.shape))

        return each_node(respelt, arguments) if self._gaps else arguments

    def _is_zero(self, gap: Index) -> bool:
        if gap is ZERO or gap in self._gaps or -gap in self._gaps:
            return True
        if gap.low > 0 or gap.high < 0 or counts_in(gap):
            return False
        if gap not in self._known:
            trials = self._where_it_holds(dims_in(self._dims, self._holds, from_index(gap)))
            self._known[gap] = bool(trials) and not trials.values(from_index(gap)).any()
        return self._known[gap]

    def _where_it_holds(self, dims: Sequence[DimRange]) -> Trials:
        """Every such combination of the dims; or none, if they are too many to try."""
        if (key := tuple(dims)) not in self._trials:
            batches = Trials.in_batches(dims) if combination_count(dims) <= MOST_COMBINATIONS else ()
            units = [np.empty((len(dims), 0), np.int64), *(batch.where(self._holds).units for batch in batches)]
            self._trials[key] = Trials(dims, np.concatenate(units, 1), True)
        return self._trials[key]


def _gaps_that_are_zero(sizes: Sizes) -> list[Index]:
    """The differences between the sides of those equations that torch could not solve for a size."""
    if (environment := sizes.environment) is None:
        return []
    checks = (check for own in environment.deferred_runtime_asserts.values() for check in own)
    gaps = []
    for equation in (environment.replace(x.expr) for x in (*environment.guards, *checks)):
        if isinstance(equation, sympy.Eq) and all(side.is_integer for side in equation.args):
            try:
                gaps.append(sizes.index(equation.lhs) - sizes.index(equation.rhs))
            except UnsupportedError:
                continue  # it is about the data
    return [gap for gap in dict.fromkeys(gaps) if not gap.is_const]
