"""The result of a verification, and its table."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

REFUSED = "the library would refuse the inputs that it is checked on: "  # begins a remark
DEFAULT_TOLERANCES = {"float32": 1e-4, "tf32": 1e-2, "float16": 1e-2, "bfloat16": 5e-2}

Verdict = Literal["ok", "mismatch", "nothing compared"]


@dataclass(frozen=True)
class Comparison:
    inputs: str
    output: str
    error: float  # relative; for integers and booleans, the share of elements that differ
    tolerance: float
    remark: str
    verdict: Verdict

    @property
    def passed(self) -> bool:
        return self.verdict == "ok"


def tolerance_for(precision: str, manifests: float | None) -> float:
    return DEFAULT_TOLERANCES[precision] if manifests is None else manifests


def has_mismatch(comparisons: Iterable[Comparison]) -> bool:
    return any(row.verdict == "mismatch" for row in comparisons)


def unchecked_outputs(comparisons: list[Comparison]) -> list[str]:
    """Those of which no case compared anything."""
    checked = {row.output for row in comparisons if row.verdict != "nothing compared"}
    return list(dict.fromkeys(row.output for row in comparisons if row.output not in checked))


def table(comparisons: list[Comparison]) -> str:
    from tabulate import tabulate  # slow to import, and not needed when a build has nothing to do

    rows = [
        (
            row.inputs,
            row.output,
            "-" if row.verdict == "nothing compared" else f"{row.error:.1e}",
            f"{row.tolerance:.1e}",
            _outcome(row),
        )
        for row in comparisons
    ]
    text = tabulate(rows, headers=("inputs", "output", "relative error", "tolerance", ""), disable_numparse=True)
    if names := ", ".join(unchecked_outputs(comparisons)):
        text += (
            f"\n\nNOT VERIFIED: {names}. Eager gives only zeros, NaN, infinities, near ties or rounding noise there; "
            "set the inputs' `values`, or give verify.inputs"
        )
    return text


def _outcome(row: Comparison) -> str:
    if row.verdict == "mismatch":
        return f"MISMATCH {row.remark}"
    return "ok" if row.passed else f"{row.verdict} {row.remark}"
