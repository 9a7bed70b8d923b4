"""plan.json: what the compiler hands to the build engine."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class PlannedKernel:
    text: str
    origins: list[int]  # of the nodes fused into any of its launches
    variants: list[int]  # which of the library's targets it is compiled for


@dataclass(frozen=True)
class Plan:
    kernels: dict[str, PlannedKernel]
    files: dict[str, str]  # the other generated sources, by file name
    metadata: dict[str, Any]
    weight_layout: str  # a digest of how the weights are packed
    untuned: list[str]  # the entries that the lock file lacks
    main_loops: list[str]  # the files in static/ that its kinds of kernel need beside the back end's own

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    @staticmethod
    def read(path: Path) -> "Plan":
        data = json.loads(path.read_text())
        kernels = {name: PlannedKernel(**kernel) for name, kernel in data["kernels"].items()}
        return Plan(**data | {"kernels": kernels})


def launcher_name(variant: int) -> str:
    """Of the function that launches one target's kernels. Where there are several, each has a file of that name."""
    return f"ait_launch{variant}"
