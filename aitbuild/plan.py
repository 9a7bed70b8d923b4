"""plan.json: what the compiler hands to the build engine."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class PlannedKernel:
    text: str
    origins: list[int]  # of the nodes fused into any of its launches


@dataclass(frozen=True)
class Plan:
    kernels: dict[str, PlannedKernel]
    files: dict[str, str]  # the other generated sources, by file name
    metadata: dict[str, Any]

    def to_json(self) -> str:
        return json.dumps(asdict(self), indent=1)

    @staticmethod
    def read(path: Path) -> "Plan":
        data = json.loads(path.read_text())
        kernels = {name: PlannedKernel(**kernel) for name, kernel in data["kernels"].items()}
        return Plan(kernels, data["files"], data["metadata"])
