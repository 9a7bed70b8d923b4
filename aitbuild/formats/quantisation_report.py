"""What is quantised in a library, and how far that takes it from the original model."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from aitbuild.support.files import write_text


@dataclass(frozen=True)
class QuantisationReport:
    matrices: dict[str, int]  # how many there are in each format
    expanded: list[str]  # the weights that the library holds at full size, though they came or were wanted as codes
    error: float | None  # relative, in the output that moves most; None if nothing was changed, or can be compared
    output: str
    tolerance: float | None
    inputs: str  # that it was measured on

    @property
    def passed(self) -> bool:
        return self.error is None or self.tolerance is None or self.error <= self.tolerance

    def __str__(self) -> str:
        counts = ", ".join(f"{count} in {name}" for name, count in self.matrices.items())
        lines = [f"quantised matrices: {counts or 'none'}"]
        if self.error is not None:
            output = f"output {self.output}" if self.output.isdigit() else self.output
            lines.append(
                f"relative error against the unquantised model: {self.error:.2g} in {output}, on {self.inputs}; "
                f"the tolerance is {self.tolerance:g}"
            )
        if self.expanded:
            more = f" and {len(self.expanded) - 4} more" if len(self.expanded) > 4 else ""
            names = ", ".join(self.expanded[:4]) + more
            lines.append(f"stored at full size, since no kernel reads them as codes: {names}")
        return "\n".join(lines)


def write_report(path: Path, report: QuantisationReport | None) -> None:
    write_text(path, json.dumps(report and asdict(report)))


def read_report(path: Path) -> QuantisationReport | None:
    data = json.loads(path.read_text())
    return QuantisationReport(**data) if data else None
