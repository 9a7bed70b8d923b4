"""Finds the operator at which a library, built with every result as an output, first departs from eager PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.formats.comparisons import Comparison
from aitbuild.formats.origins import Origin, Watch
from aitbuild.loader.calling import BaseModel
from aitbuild.measure.recorded import cases_in, chains_of, read_recorded
from aitbuild.measure.verify import compare_case, is_overflow
from aitbuild.support.errors import Error

_LARGEST_FLOAT16 = 65504.0


@dataclass(frozen=True)
class Finding:
    inputs: str
    problem: str
    origin: Origin | None = None
    advice: str = ""
    keep_float32: list[str] = field(default_factory=list)  # which may cure it


@dataclass(frozen=True)
class _Outcome:
    """Of one call, with a row and eager's value for each result and then for each watched operator."""

    title: str
    watches: Sequence[Watch]
    rows: Sequence[Comparison]
    expected: Sequence[Array]

    @property
    def first_watch(self) -> int:
        return len(self.expected) - len(self.watches)


def diagnose(
    model: BaseModel, reference: Sequence[Path], all_watches: Sequence[Sequence[Watch]], tolerance: float
) -> Finding | None:
    for chain in chains_of(cases_in(read_recorded(*reference), model.described)):
        model.reset()
        outcomes: list[_Outcome] = []
        for case in chain:
            watches, count = all_watches[case.function], len(model.described[case.function].signature.outputs)
            expected = [x.value for x in case.expected[:count]]
            try:
                got = model.run_flat([array.copy() for array in case.inputs], case.function)
            except Error as error:
                watched = expected[count - len(watches) :]
                if not is_overflow(error) or (number := _first_overflow(watches, watched, str(error))) is None:
                    raise
                cure = _cure(model, watches, watched, number)
                return Finding(case.title, "is the first to overflow", watches[number].origin, *cure)
            rows = compare_case(replace(case, expected=case.expected[:count]), got, tolerance)
            outcomes.append(outcome := _Outcome(case.title, watches, rows, expected))
            if any(row.verdict == "mismatch" for row in rows[: outcome.first_watch]):
                return _first_departure(model, outcomes)
            if finding := _first_special_value(outcome):
                return finding
    return None


def _first_departure(model: BaseModel, outcomes: Sequence[_Outcome]) -> Finding:
    """The last call's results are wrong. The cause may lie in an earlier one, which left a wrong state."""
    for outcome in outcomes:
        watches, rows = outcome.watches, outcome.rows[outcome.first_watch :]
        if (number := _first_cause(watches, [row.verdict == "mismatch" for row in rows])) is not None:
            problem = (
                f"is the first to depart from eager: relative error {rows[number].error:.1e} {rows[number].remark}"
            )
            cure = _cure(model, watches, outcome.expected[outcome.first_watch :], number)
            return Finding(outcome.title, problem.strip(), watches[number].origin, *cure)
    advice = "the model does something else while it is traced, as with torch.compiler.is_compiling()"
    return Finding(outcomes[-1].title, "every traced operator is right, but the trace differs from eager", None, advice)


def _first_special_value(outcome: _Outcome) -> Finding | None:
    is_special = [not np.isfinite(array).all() for array in outcome.expected]
    number = _first_cause(outcome.watches, is_special[outcome.first_watch :])
    if number is None or not any(is_special[: outcome.first_watch]):
        return None
    problem = "is the first to give NaN or infinity, as it does in eager PyTorch"
    return Finding(
        outcome.title, problem, outcome.watches[number].origin, "check the inputs' `values`, or give verify.inputs"
    )


def _first_cause(watches: Sequence[Watch], is_bad: Sequence[bool]) -> int | None:
    """The earliest from which bad values lead all the way to a result. Others heal, as a mask does in a softmax."""
    guilty = {number for number, watch in enumerate(watches) if watch.feeds_a_result and is_bad[number]}
    for number in reversed(range(len(watches))):
        if number in guilty:
            guilty.update(source for source in watches[number].sources if is_bad[source])
    return min(guilty, default=None)


def _first_overflow(watches: Sequence[Watch], expected: Sequence[Array], message: str) -> int | None:
    """In a layer that the library's message names, if there is one. Masks are too large as well, and do no harm."""
    large = [number for number, values in enumerate(expected) if _largest(values) > _LARGEST_FLOAT16]
    return min(large, key=lambda number: f" {watches[number].origin.layer} " not in message, default=None)


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0)) if values.dtype.kind == "f" else 0.0


def _cure(model: BaseModel, watches: Sequence[Watch], expected: Sequence[Array], number: int) -> tuple[str, list[str]]:
    precision = model.metadata["precision"]
    if precision == "float32":
        return (
            "it may be ill-conditioned on these inputs; if not, or with no flags of yours, the fault is aitbuild's",
            [],
        )
    involved = [*watches[number].sources, number]
    largest = list(map(_largest, expected))
    advice = f"{precision} may be too coarse for it"
    if precision == "float16" and largest[worst := max(involved, key=largest.__getitem__)] > _LARGEST_FLOAT16:
        advice = f"{watches[worst].origin.layer} gives values up to {largest[worst]:.1e}, and float16 ends at 65504"
        for later in range(number + 1, len(watches)):  # and whatever these values go on to
            if any(source in involved and largest[source] > _LARGEST_FLOAT16 for source in watches[later].sources):
                involved.append(later)
    return advice, list(dict.fromkeys(watches[n].origin.module for n in involved if watches[n].origin.module))
