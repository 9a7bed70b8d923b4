"""Compares a model's graph with eager PyTorch. That needs no device, so it is done for every target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.formats.comparisons import Comparison
from aitbuild.ir.graph import Weight
from aitbuild.ir.module import Module
from aitbuild.ir.work import work_of
from aitbuild.measure.noise import NoiseFinder
from aitbuild.measure.recorded import Case, cases_in, chains_of
from aitbuild.measure.slack import SlackFinder
from aitbuild.measure.verify import compare_case

_MOST_OPERATIONS = 5e9  # for the cases after the first


@dataclass(frozen=True)
class GraphCheck:
    comparisons: list[Comparison]
    slack: dict[str, Array]  # to add to the recorded results


def check_graph(module: Module, weights: Path, recorded: Mapping[str, Array], tolerance: float) -> GraphCheck:
    found = _check(module, weights, recorded, tolerance, noisy=set())
    suspects = {row.output for row in found.comparisons if row.verdict == "mismatch"}
    return _check(module, weights, recorded, tolerance, suspects) if suspects else found


def _check(
    module: Module, weights: Path, recorded: Mapping[str, Array], tolerance: float, noisy: set[str]
) -> GraphCheck:
    """The float results that `noisy` names may also differ by their own rounding noise."""
    finder, cases = SlackFinder(module, weights, tolerance), cases_in(recorded, module.signature)
    noise = NoiseFinder(module, weights)
    comparisons: list[Comparison] = []
    slack: dict[str, Array] = {}
    for case in cases if finder.edges or noisy else _quick(cases, module):
        results, slacks = finder.run(case)
        for number, level in enumerate(noise.slack(case, results) if noisy else ()):
            if case.expected[number].name in noisy and "float" in case.expected[number].dtype:
                own = slacks[number]
                slacks[number] = np.asarray(
                    np.full(results[number].shape, level) + (0 if own is None else own), np.float32
                )
        expected = [replace(x, slack=own) for x, own in zip(case.expected, slacks, strict=True)]
        slack |= {f"{x.key}/slack": x.slack for x in expected if x.slack is not None}
        comparisons += compare_case(replace(case, expected=expected), results, tolerance)
    return GraphCheck(comparisons, slack)


def _quick(cases: Sequence[Case], module: Module) -> list[Case]:
    """The last small case, in which no size is at its minimum, and as many others as take a moment."""
    chains, reading = chains_of(cases), _weights_read(module)
    last_small = [chain for chain in chains if not chain[0].is_large][-1]
    chosen, left = [last_small], _MOST_OPERATIONS
    for chain in (chain for chain in chains if chain is not last_small):
        dims = module.atoms_at(module.signature.sizes_from(array.shape for array in chain[0].inputs))
        if (cost := len(chain) * (work_of(module.graph, dims).operations + reading)) <= left:
            chosen.append(chain)
            left -= cost
    return sorted((case for chain in chosen for case in chain), key=lambda case: case.number)


def _weights_read(module: Module) -> int:
    """As operations: a small case spends most of its time on that."""
    return 50 * sum(int(node.size) for node in module.graph.nodes if isinstance(node.op, Weight))
