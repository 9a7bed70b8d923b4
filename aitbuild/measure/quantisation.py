"""How far quantising takes a model from the original. That needs no device, so it is found for every target."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.formats.quantisation_report import QuantisationReport
from aitbuild.ir import ops
from aitbuild.ir.activations import rounded_rows, suits
from aitbuild.ir.graph import Dequantise, Graph, Matmul, Node, rewrite, with_operands
from aitbuild.ir.module import Module
from aitbuild.ir.quantised import Quantised
from aitbuild.ir.scalar import cast
from aitbuild.manifest.schema import QuantizeSpec
from aitbuild.measure.comparing import fill_limit
from aitbuild.measure.graph_check import quick_cases
from aitbuild.measure.interpreting import Interpreted
from aitbuild.measure.recorded import cases_in

# Two runs that round activations soon round differently, so the library's error is another draw from the same spread.
_TYPICAL_MARGIN, _WORST_MARGIN = 3, 1.5


class Distances:
    """The relative error of each float output, over all the calls that are added."""

    def __init__(self) -> None:
        self._sums: dict[str, Array] = {}

    def add(self, name: str, result: Array, expected: Array) -> None:
        if "float" in expected.dtype.name and result.shape == expected.shape:
            got, wanted = result.astype(np.float64), expected.astype(np.float64)
            counts = np.abs(wanted) < fill_limit(wanted)
            gaps = np.nan_to_num(got[counts] - wanted[counts], nan=np.inf, posinf=np.inf, neginf=np.inf)
            self._sums[name] = self._sums.get(name, 0) + np.array([np.square(x).sum() for x in (gaps, wanted[counts])])

    @property
    def errors(self) -> dict[str, float]:
        return {name: float(np.sqrt(gaps / sizes)) for name, (gaps, sizes) in self._sums.items() if sizes}


@dataclass(frozen=True)
class Measured:
    report: QuantisationReport | None
    noise: float  # how far rounding its activations may take the library from eager, which does not


def measure(
    module: Module,
    weights: Path,
    recorded: Mapping[str, Array],
    unquantised: Mapping[str, Array],
    spec: QuantizeSpec | None,
    has_samples: bool,
) -> Measured:
    cases = cases_in(recorded, module.functions)
    of_weights, of_both, noises = Distances(), Distances(), []
    for expected in (x for case in cases for x in case.expected if x.key in unquantised):
        of_weights.add(expected.name, expected.value, unquantised[expected.key])
    if spec and spec.activations:
        model = Interpreted(module.with_graph(_with_rounded_activations(module.graph, spec.activations)), weights)
        quick = {case.number for case in quick_cases(cases, module)}
        for case in (x for x in cases if not x.is_large or x.number in quick):  # a first token may be far the noisiest
            own = Distances()
            for result, expected in zip(model.run(case), case.expected, strict=True):
                own.add(expected.name, result, expected.value)
                if not case.is_large:
                    of_both.add(expected.name, result, unquantised.get(expected.key, expected.value))
            noises.append(max(own.errors.values(), default=0.0))
    matrices = {node.args[0]: str(node.op.coding) for node in module.graph.nodes if isinstance(node.op, Dequantise)}
    if not matrices and not module.notes.expanded_codes:
        return Measured(None, 0.0)
    output, error = max(
        [*of_weights.errors.items(), *of_both.errors.items()], key=lambda pair: pair[1], default=("", None)
    )
    inputs, tolerance = "verify.inputs" if has_samples else "random inputs", spec.largest_error if spec else None
    counts = dict(Counter(matrices.values()).most_common())
    report = QuantisationReport(counts, module.notes.expanded_codes, error, output, tolerance, inputs)
    return Measured(report, _allowance_for(noises))


def _allowance_for(noises: Sequence[float]) -> float:
    """The tolerance of a library, from the error that rounded activations gave in each of some calls."""
    if not noises:
        return 0.0
    typical = math.sqrt(statistics.fmean(noise**2 for noise in noises))
    return min(max(_TYPICAL_MARGIN * typical, _WORST_MARGIN * max(noises)), 1.0)


def _with_rounded_activations(graph: Graph, activations: str) -> Graph:
    """In every matmul where any target may round them."""

    def rounded(_: Node, node: Node) -> Node:
        matrix = Quantised.under(node.operand("b")) if isinstance(node.op, Matmul) else None
        if matrix is None or not suits(matrix.coding, activations):
            return node
        rows = rounded_rows(node.operand("a"), activations)
        return with_operands(node, a=ops.pointwise(lambda code, scale: cast(code, scale.dtype) * scale, *rows))

    return rewrite(graph, rounded)
