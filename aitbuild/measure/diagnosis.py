"""Finds the operator at which a library, built with every result as an output, first departs from eager PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from aitbuild.arrays import Array, read_arrays
from aitbuild.loader.calling import BaseModel
from aitbuild.measure.verify import recorded_cases, relative_error, shapes_text
from aitbuild.origins import Origin, Tap

_LARGEST_FLOAT16 = 65504.0


@dataclass(frozen=True)
class Finding:
    inputs: str
    problem: str
    origin: Origin | None = None
    advice: str = ""
    keep_float32: list[str] = field(default_factory=list)  # which may cure it


def diagnose(model: BaseModel, reference: Path, taps: Sequence[Tap], tolerance: float) -> Finding | None:
    recorded, count = read_arrays(reference), len(model.signature.outputs)
    first_tap = count - len(taps)
    for case, inputs in recorded_cases(recorded, model.signature).items():
        model.reset()
        got = model.run_flat([array.copy() for array in inputs])
        wanted = [recorded[f"{case}/output/{number}"] for number in range(count)]
        errors = [relative_error(x, y, y.dtype.kind == "f") for x, y in zip(got, wanted, strict=True)]
        departs = [error > tolerance * (y.dtype.kind == "f") for (error, _), y in zip(errors, wanted, strict=True)]
        shapes, expected = shapes_text(inputs), wanted[first_tap:]
        if any(departs[:first_tap]):
            number = _first_cause(taps, departs[first_tap:])
            if number is None:
                advice = "the model does something else while it is traced, as with torch.compiler.is_compiling()"
                return Finding(shapes, "every traced operator is right, but the trace differs from eager", None, advice)
            error, remark = errors[first_tap + number]
            problem = f"is the first to depart from eager: relative error {error:.1e} {remark}".strip()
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


def _cure(model: BaseModel, taps: Sequence[Tap], expected: Sequence[Array], number: int) -> tuple[str, list[str]]:
    precision = model.metadata["precision"]
    if precision == "float32":
        return (
            "it may be ill-conditioned on these inputs; if not, or with no flags of yours, the fault is aitbuild's",
            [],
        )
    involved = [*taps[number].sources, number]
    largest = [float(np.abs(x[np.isfinite(x)]).max(initial=0)) if x.dtype.kind == "f" else 0.0 for x in expected]
    advice = f"{precision} may be too coarse for it"
    if precision == "float16" and largest[worst := max(involved, key=largest.__getitem__)] > _LARGEST_FLOAT16:
        advice = f"{taps[worst].origin.layer} gives values up to {largest[worst]:.1e}, and float16 ends at 65504"
        for later in range(number + 1, len(taps)):  # and whatever these values go on to
            if any(source in involved and largest[source] > _LARGEST_FLOAT16 for source in taps[later].sources):
                involved.append(later)
    return advice, list(dict.fromkeys(taps[n].origin.module for n in involved if taps[n].origin.module))
