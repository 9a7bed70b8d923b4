"""Runs a model's graph with NumPy, as a session would run its library."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array, MappedArrays
from aitbuild.ir.graph import Input, Node, State, Weight
from aitbuild.ir.interpreter import evaluate
from aitbuild.ir.module import Module
from aitbuild.measure.recorded import Case


class Interpreted:
    def __init__(self, module: Module, weights: Path) -> None:
        self._module, self._weights = module, MappedArrays(weights)
        self._state: dict[Node, Array] = {}
        by_position = {x.args[0].op.position: x for x in module.graph.assignments if isinstance(x.args[0].op, Input)}
        self.results: Sequence[Node] = [*module.graph.results, *(by_position[n] for n in sorted(by_position))]

    def run(
        self,
        case: Case,
        adjust: Callable[[Node, Array], Array] = lambda _, value: value,
        known: Mapping[Node, Array] | None = None,
    ) -> list[Array]:
        """In the order of the case's expected values. The model's checks are left to the library."""
        graph = self._module.graph
        dims = self._module.atoms_at(self._module.signature.sizes_from(array.shape for array in case.inputs))
        before = self._state if case.continues else {}

        def leaf(node: Node) -> Array:
            if isinstance(node.op, Input):
                return case.inputs[node.op.position]
            assert isinstance(node.op, Weight | State)
            if node in before:
                return before[node]
            if isinstance(node.op, State) and node.op.starts_at_zero:
                return np.zeros([int(size) for size in node.shape])
            return self._weights[node.op.name]

        roots = [*graph.results, *graph.assignments]
        values = dict(zip(roots, evaluate(roots, leaf, dims, adjust, known), strict=True))
        self._state = {node.args[0]: values[node] for node in graph.assignments}
        return [values[node] for node in self.results]
