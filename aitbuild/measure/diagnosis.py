"""Finds the operator at which a library, built with every result as an output, first departs from eager PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.formats.origins import Origin, Tap
from aitbuild.loader.calling import BaseModel
from aitbuild.measure.recorded import cases_in, read_recorded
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


def diagnose(model: BaseModel, reference: Sequence[Path], taps: Sequence[Tap], tolerance: float) -> Finding | None:
    count = len(model.signature.outputs)
    first_tap = count - len(taps)
    for case in cases_in(read_recorded(*reference), model.signature):
        wanted = [x.value for x in case.expected[:count]]
        shapes, expected = case.title, wanted[first_tap:]
        model.reset()
        try:
            got = model.run_flat([array.copy() for array in case.inputs])
        except Error as error:
            if not is_overflow(error) or (number := _first_overflow(taps, expected, str(error))) is None:
                raise
            return Finding(
                shapes, "is the first to overflow", taps[number].origin, *_cure(model, taps, expected, number)
            )
        rows = compare_case(replace(case, expected=case.expected[:count]), got, tolerance)
        departs = [row.verdict == "mismatch" for row in rows]
        if any(departs[:first_tap]):
            number = _first_cause(taps, departs[first_tap:])
            if number is None:
                advice = "the model does something else while it is traced, as with torch.compiler.is_compiling()"
                return Finding(shapes, "every traced operator is right, but the trace differs from eager", None, advice)
            row = rows[first_tap + number]
            problem = f"is the first to depart from eager: relative error {row.error:.1e} {row.remark}".strip()
            return Finding(shapes, problem, taps[number].origin, *_cure(model, taps, expected, number))
        if not all(np.isfinite(array).all() for array in wanted[:first_tap]):
            number = _first_cause(taps, [not np.isfinite(array).all() for array in expected])
            problem = "is the first to give NaN or infinity, as it does in eager PyTorch"
            if number is not None:
                return Finding(
                    shapes, problem, taps[number].origin, "check the inputs' `values`, or give verify.inputs"
                )
    return None


def _first_cause(taps: Sequence[Tap], is_bad: Sequence[bool]) -> int | None:
    """The earliest from which bad values lead all the way to a result. Others heal, as a mask does in a softmax."""
    guilty = {number for number, tap in enumerate(taps) if tap.feeds_a_result and is_bad[number]}
    for number in reversed(range(len(taps))):
        if number in guilty:
            guilty.update(source for source in taps[number].sources if is_bad[source])
    return min(guilty, default=None)


def _first_overflow(taps: Sequence[Tap], expected: Sequence[Array], message: str) -> int | None:
    """In a layer that the library's message names, if there is one. Masks are too large as well, and do no harm."""
    large = [number for number, values in enumerate(expected) if _largest(values) > _LARGEST_FLOAT16]
    return min(large, key=lambda number: f" {taps[number].origin.layer} " not in message, default=None)


def _largest(values: Array) -> float:
    return float(np.abs(values[np.isfinite(values)]).max(initial=0)) if values.dtype.kind == "f" else 0.0


def _cure(model: BaseModel, taps: Sequence[Tap], expected: Sequence[Array], number: int) -> tuple[str, list[str]]:
    precision = model.metadata["precision"]
    if precision == "float32":
        return (
            "it may be ill-conditioned on these inputs; if not, or with no flags of yours, the fault is aitbuild's",
            [],
        )
    involved = [*taps[number].sources, number]
    largest = list(map(_largest, expected))
    advice = f"{precision} may be too coarse for it"
    if precision == "float16" and largest[worst := max(involved, key=largest.__getitem__)] > _LARGEST_FLOAT16:
        advice = f"{taps[worst].origin.layer} gives values up to {largest[worst]:.1e}, and float16 ends at 65504"
        for later in range(number + 1, len(taps)):  # and whatever these values go on to
            if any(source in involved and largest[source] > _LARGEST_FLOAT16 for source in taps[later].sources):
                involved.append(later)
    return advice, list(dict.fromkeys(taps[n].origin.module for n in involved if taps[n].origin.module))
