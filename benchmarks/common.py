"""What the benchmarks share: the check of results, interleaved timing, and the floor."""

import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
HAND_WRITTEN = Path(__file__).resolve().with_name("hand_written")  # a decoder's step, with no task around it
_MOST_CALLS, _MILLISECONDS_IN_TURN = 5, 300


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


def cpu_peaks(threads: int) -> Peaks:
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("peaks.cpp"), Path(folder, "peaks")
        subprocess.run(["c++", "-O3", "-march=native", "-pthread", source, "-o", program], check=True)
        return Peaks(*map(float, subprocess.check_output([program, str(threads)]).split()))


class Worker:
    """A contender in worker.py. `folder` has its inputs."""

    def __init__(self, kind: str, path: Path, threads: int, folder: Path) -> None:
        files = (folder / "inputs.npz", folder / "result.npy")
        command = [sys.executable, "-m", "benchmarks.worker", kind, path, str(threads), *files]
        start = time.perf_counter()
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
        if self.process.stdout.readline() != "ready\n":
            raise SystemExit(f"{kind} failed")
        self.seconds_to_first_result = time.perf_counter() - start
        self.result, self._calls = np.load(files[1]), 1

    def milliseconds(self) -> float:
        time.sleep(0.25)  # until the last contender's threads have stopped spinning
        print(self._calls, file=self.process.stdin)
        each = float(self.process.stdout.readline())
        self._calls = min(math.ceil(_MILLISECONDS_IN_TURN / each), _MOST_CALLS)
        return each

    def peak_megabytes(self) -> float:
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) * 1024 / 1e6
