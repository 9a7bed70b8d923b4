"""Compares a model's graph with eager PyTorch. That needs no device, so it is done for every target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.formats.comparisons import REFUSED, Comparison, has_mismatch
from aitbuild.ir.graph import Weight
from aitbuild.ir.module import Function, Module
from aitbuild.ir.work import work_of
from aitbuild.measure.interpreting import Interpreted
from aitbuild.measure.noise import NoiseFinder
from aitbuild.measure.recorded import Case, cases_in, chains_of, functions_in
from aitbuild.measure.slack import SlackFinder
from aitbuild.measure.verify import compare_case
from aitbuild.support.errors import Error

_MOST_OPERATIONS = 5e9  # for the cases after the first


@dataclass(frozen=True)
class GraphCheck:
    comparisons: list[Comparison]
    slack: dict[str, Array]  # to add to the recorded results


def check_graph(
    module: Module, weights: Path, recorded: Mapping[str, Array], tolerance: float, rounding: float = 0.0
) -> GraphCheck:
    """`rounding` is the noise of a library that rounds its activations, for which the slack must allow."""
    if module.linked_operators:
        cases, remark = cases_in(recorded, module.functions), "(only the library can run its custom operators)"
        rows = [
            Comparison(x.title, y.name, 0, tolerance, remark, "nothing compared") for x in cases for y in x.expected
        ]
        return GraphCheck(rows, {})
    finder = SlackFinder(module, weights, max(tolerance, rounding))
    found = _check(module, weights, recorded, tolerance, finder, noisy=set())
    if suspects := {row.output for row in found.comparisons if row.verdict == "mismatch"}:
        found = _check(
            module, weights, recorded, tolerance, SlackFinder(module, weights, max(tolerance, rounding)), suspects
        )
        found = replace(found, comparisons=_with_refusal(found.comparisons, module, weights, recorded))
    numbers = {key.partition("/")[0] for key in recorded} if rounding else ()
    return replace(found, slack=found.slack | {f"{number}/noise": np.array(rounding) for number in numbers})


def _with_refusal(
    rows: list[Comparison], module: Module, weights: Path, recorded: Mapping[str, Array]
) -> list[Comparison]:
    """Eager accepts some data that the library refuses. The graph's results then mean nothing, and the rows say why."""
    if not module.graph.checks or not has_mismatch(rows):
        return rows
    model = Interpreted(module, weights)
    for case in quick_cases(cases_in(recorded, module.functions), module):
        try:
            model.run(case, with_checks=True)
        except Error as error:
            return [replace(row, remark=f"{REFUSED}{error}") if row.verdict == "mismatch" else row for row in rows]
    return rows


def _check(
    module: Module, weights: Path, recorded: Mapping[str, Array], tolerance: float, finder: SlackFinder, noisy: set[str]
) -> GraphCheck:
    """The float results that `noisy` names may also differ by their own rounding noise."""
    cases = cases_in(recorded, module.functions)
    noise = NoiseFinder(module, weights)
    comparisons: list[Comparison] = []
    slack: dict[str, Array] = {}
    for case in cases if noisy else _cases_to_run(cases, module, finder.is_moved):
        results, slacks = finder.run(case)
        for number, level in enumerate(noise.slack(case, results) if noisy else ()):
            if case.expected[number].name in noisy and "float" in case.expected[number].dtype:
                own = slacks[number]
                slacks[number] = np.asarray(
                    np.full(results[number].shape, level) + (0 if own is None else own), np.float32
                )
        expected = [replace(x, slack=_fitted(own, x.value)) for x, own in zip(case.expected, slacks, strict=True)]
        slack |= {f"{x.key}/slack": x.slack for x in expected if x.slack is not None}
        comparisons += compare_case(replace(case, expected=expected), results, tolerance)
    return GraphCheck(comparisons, slack)


def _fitted(slack: Array | None, expected: Array) -> Array | None:
    """A result that is wholly free may have another size in eager than in the graph."""
    if slack is None or slack.shape == expected.shape:
        return slack
    return np.full(expected.shape, np.inf, np.float32) if np.isinf(slack).all() else None


def _cases_to_run(cases: Sequence[Case], module: Module, is_moved: Sequence[bool]) -> list[Case]:
    """The quick ones, and each that needs slack, with the calls before it if it reads their state."""
    wanted = {case.number for case in quick_cases(cases, module)}
    for chain in chains_of(cases):
        for position, case in enumerate(chain):
            function = module.functions[case.function]
            first = 0 if function.read_state or function.changed_state else position
            wanted.update(x.number for x in chain[first : position + 1] if is_moved[case.function])
    return [case for case in cases if case.number in wanted]


def quick_cases(cases: Sequence[Case], module: Module) -> list[Case]:
    """For each set of functions its last small case, in which no size is at its minimum; and others that are quick."""
    chains, reading = chains_of(cases), [_weights_read(function) for function in module.functions]
    small = (chain for chain in chains if not chain[0].is_large)
    chosen = {chain[0].number: chain for chain in {functions_in(chain): chain for chain in small}.values()}
    left = _MOST_OPERATIONS

    def cost_of(case: Case) -> int:
        function = module.functions[case.function]
        dims = function.atoms_for(array.shape for array in case.inputs)
        return work_of(function.graph_at(dims), dims).operations + reading[case.function]

    for chain in (chain for chain in chains if chain[0].number not in chosen):
        if (cost := sum(map(cost_of, chain))) <= left:
            chosen[chain[0].number] = chain
            left -= cost
    return [case for number in sorted(chosen) for case in chosen[number]]


def _weights_read(function: Function) -> int:
    """As operations: a small case spends most of its time on that."""
    return 50 * sum(int(node.size) for node in function.graph.nodes if isinstance(node.op, Weight))
