"""Runs a model's graph with NumPy, as a session would run its library."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array, MappedArrays
from aitbuild.formats.dtypes import BY_NAME
from aitbuild.ir.graph import Input, Node, State, Weight
from aitbuild.ir.interpreter import evaluate
from aitbuild.ir.module import Module
from aitbuild.measure.recorded import Case


class Interpreted:
    def __init__(self, module: Module, weights: Path) -> None:
        self._module, self._weights = module, MappedArrays(weights)
        self._state: dict[Node, Array] = {}

    def results_of(self, case: Case) -> list[Node]:
        """The outputs, and then the inputs that the function changes."""
        function = self._module.functions[case.function]
        graph, ports = function.graph_at(function.atoms_for(x.shape for x in case.inputs)), function.signature.inputs
        changes = {x.args[0].op: x for x in graph.assignments}
        inputs = (Input(number, function.name) for number, port in enumerate(ports) if port.is_mutated)
        # Another path may change an input that this one leaves alone.
        kept = {op: Node(op, (), (), BY_NAME[ports[op.position].dtype]) for op in inputs}
        return [*graph.results[: len(function.signature.outputs)], *(changes.get(op, x) for op, x in kept.items())]

    def run(
        self,
        case: Case,
        adjust: Callable[[Node, Array], Array] = lambda _, value: value,
        known: Mapping[Node, Array] | None = None,
        with_checks: bool = False,
    ) -> list[Array]:
        """In the order of the case's expected values. By default the model's checks are left to the library."""
        function = self._module.functions[case.function]
        dims = function.atoms_for(array.shape for array in case.inputs)
        graph, results = function.graph_at(dims), self.results_of(case)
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

        roots = [*(graph.checks if with_checks else ()), *graph.results, *graph.assignments, *results]
        values = dict(zip(roots, evaluate(roots, leaf, dims, adjust, known), strict=True))
        self._state = before | {
            state: values[x] for x in graph.assignments if isinstance((state := x.args[0]).op, State)
        }
        arrays = [values[node] for node in results]
        sizes = iter(values[graph.results[-1]].tolist() if function.signature.has_bounded_outputs else ())
        for number in (number for number, port in enumerate(function.signature.outputs) if port.is_bounded):
            shape = [next(sizes) for _ in arrays[number].shape]
            arrays[number] = arrays[number].ravel()[: math.prod(shape)].reshape(shape)
        return arrays

    def follow(self, other: "Interpreted", case: Case) -> None:
        """In place of running a case, it takes what that changed in another's state."""
        states = self._module.functions[case.function].changed_state
        changed = {state: value for state, value in other._state.items() if state in states}
        self._state = (self._state if case.continues else {}) | changed
