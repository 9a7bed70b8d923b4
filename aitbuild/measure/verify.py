"""Runs a library on recorded inputs and compares it with eager PyTorch's recorded results. It needs no torch."""

from collections.abc import Sequence
from pathlib import Path

from aitbuild.formats import dtypes
from aitbuild.formats.arrays import Array
from aitbuild.formats.comparisons import Comparison, Verdict, tolerance_for
from aitbuild.loader.calling import BaseModel
from aitbuild.measure.comparing import compare
from aitbuild.measure.recorded import Case, cases_in, read_recorded
from aitbuild.support.errors import Error


def compare_with_reference(
    model: BaseModel, reference: Path, tolerance: float | None, slack: Path | None = None
) -> list[Comparison]:
    """`slack` adds to the reference: see slack.py."""
    tolerance = tolerance_for(model.metadata["precision"], tolerance)
    comparisons: list[Comparison] = []
    has_overflowed = False
    for case in cases_in(read_recorded(reference, *filter(None, [slack])), model.described):
        if not case.continues:
            model.reset()
        elif has_overflowed:
            continue
        has_overflowed = False
        given = [array.copy() for array in case.inputs]
        try:
            results = model.run_flat(given, case.function)
        except Error as error:
            # Random data may add up as no real data does, and the library has rightly said so.
            if has_overflowed := case.is_large and is_overflow(error):
                remark = f"({str(error).partition(';')[0]})"
                rows = (Comparison(case.title, x.name, 0, tolerance, remark, "nothing compared") for x in case.expected)
                comparisons += rows
                continue
            hint = "\n`aitbuild diagnose` finds the layer" if is_overflow(error) else ""
            raise Error(f"the library failed on inputs of {case.title}: {error}{hint}") from None
        ports = model.described[case.function].signature.inputs
        changed = [x for x, port in zip(given, ports, strict=True) if port.is_mutated]
        comparisons += compare_case(case, [*results, *changed], tolerance)
    return comparisons


def is_overflow(error: Error) -> bool:
    """A runner passes on the library's message, and not its status."""
    return "too large for float16" in str(error)


def compare_case(case: Case, results: Sequence[Array], tolerance: float) -> list[Comparison]:
    rows = []
    for result, expected in zip(results, case.expected, strict=True):
        is_float = dtypes.BY_NAME[expected.dtype].kind == "float"
        found, limit = (
            compare(expected.sample_of(result), expected.value, is_float, expected.slack),
            max(tolerance, case.noise) if is_float else 0.0,
        )
        verdict: Verdict = "mismatch" if not found.error <= limit else "ok" if found.has_content else "nothing compared"
        rows.append(Comparison(case.title, expected.name, found.error, limit, found.remark, verdict))
    return rows
