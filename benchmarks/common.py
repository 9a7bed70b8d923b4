"""What the benchmarks share: the check of results, interleaved timing, and the floor."""

import statistics
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


@dataclass(frozen=True)
class Peaks:
    """What a device can do at best."""

    operations_per_second: float
    bytes_per_second: float

    def floor_ms(self, operations: int, weight_bytes: int) -> float:
        return max(operations / self.operations_per_second, weight_bytes / self.bytes_per_second) * 1e3

    def __str__(self) -> str:
        return f"{self.operations_per_second / 1e9:.0f} GFLOP/s, {self.bytes_per_second / 1e9:.0f} GB/s"


def require_close(name: str, result: ArrayLike, expected: ArrayLike, tolerance: float) -> float:
    got, wanted = np.asarray(result, np.float64), np.asarray(expected, np.float64)
    error = float(np.linalg.norm(got - wanted) / np.linalg.norm(wanted))
    if not error < tolerance:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.1e}")
    return error


def interleaved_medians(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Contenders take turns, so that a change in the machine's speed reaches them all. The first rounds warm up."""
    samples = [{name: timer() for name, timer in timers.items()} for _ in range(2 + rounds)][2:]
    return {name: statistics.median(sample[name] for sample in samples) for name in timers}
