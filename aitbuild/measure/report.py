"""The result of a verification, and its table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

DEFAULT_TOLERANCES = {"float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


@dataclass(frozen=True)
class Comparison:
    inputs: str
    output: str
    error: float  # relative; for integers and booleans, the share of elements that differ
    tolerance: float
    remark: str = ""

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance


def tolerance_for(metadata: Mapping[str, Any], manifests: float | None) -> float:
    return DEFAULT_TOLERANCES[metadata["precision"]] if manifests is None else manifests


def table(comparisons: list[Comparison]) -> str:
    from tabulate import tabulate  # slow to import, and not needed when a build has nothing to do

    rows = [
        (
            row.inputs,
            row.output,
            f"{row.error:.1e}",
            f"{row.tolerance:.1e}",
            "ok" if row.passed else f"MISMATCH {row.remark}",
        )
        for row in comparisons
    ]
    return tabulate(rows, headers=("inputs", "output", "relative error", "tolerance", ""), disable_numparse=True)
