"""Runs a model's graph with NumPy, as a session would run its library."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array, MappedArrays
from aitbuild.ir.graph import Input, Node, State, Weight
from aitbuild.ir.interpreter import evaluate
from aitbuild.ir.module import Function, Module
from aitbuild.measure.recorded import Case


class Interpreted:
    def __init__(self, module: Module, weights: Path) -> None:
        self._module, self._weights = module, MappedArrays(weights)
        self._state: dict[Node, Array] = {}
        self.results = list(map(_results_of, module.functions))

    def run(
        self,
        case: Case,
        adjust: Callable[[Node, Array], Array] = lambda _, value: value,
        known: Mapping[Node, Array] | None = None,
    ) -> list[Array]:
        """In the order of the case's expected values. The model's checks are left to the library."""
        function = self._module.functions[case.function]
        graph, dims = function.graph, function.atoms_for(array.shape for array in case.inputs)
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
        self._state = before | {
            state: values[x] for x in graph.assignments if isinstance((state := x.args[0]).op, State)
        }
        return [values[node] for node in self.results[case.function]]

    def follow(self, other: "Interpreted", case: Case) -> None:
        """In place of running a case, it takes what that changed in another's state."""
        changed = {state: other._state[state] for state in self._module.functions[case.function].changed_state}
        self._state = (self._state if case.continues else {}) | changed


def _results_of(function: Function) -> list[Node]:
    """Its outputs, and then the inputs that it changes."""
    graph = function.graph
    by_position = {x.args[0].op.position: x for x in graph.assignments if isinstance(x.args[0].op, Input)}
    return [*graph.results, *(by_position[n] for n in sorted(by_position))]
