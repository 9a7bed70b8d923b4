"""Timing on a GPU: CUDA graphs, the card's peaks, and peers that are compiled side by side."""

import fcntl
import multiprocessing
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from benchmarks.common import Peaks

CALLS = 50
SETTLING_SECONDS = 0.2  # a GPU at its power limit would otherwise start at the clock rate that the last contender left
Call = Callable[[], Any]

_own_call: Call  # in the process of a `Peer`


def captured(function: Callable[..., Any], inputs: Sequence[torch.Tensor]) -> Call:
    """What replays a call in a CUDA graph, and returns its result."""
    for _ in range(3):
        function(*inputs)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function(*inputs)

    def replay(_kept_alive: object = (function, inputs)) -> Any:
        graph.replay()
        return result

    return replay


def milliseconds(call: Call) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    settled = time.monotonic() + SETTLING_SECONDS
    while time.monotonic() < settled:
        for _ in range(10):
            call()
        torch.cuda.synchronize()
    call()  # so that the GPU is busy when the clock starts
    start.record()
    for _ in range(CALLS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / CALLS


def gpu_peaks() -> Peaks:
    square, long = torch.randn(8192, 8192, device="cuda").half(), torch.ones(2**28, device="cuda")
    return Peaks(2e3 * 8192**3 / milliseconds(lambda: square @ square.T), 4e3 * len(long) / milliseconds(long.sum))


def let_inductor_take_turns(turns: Path) -> None:
    """From now on it times its candidates only while it holds a lock on that file."""
    from torch._inductor.runtime.benchmarking import benchmarker

    measure = benchmarker.benchmark_gpu

    def in_turn(call: Call, *arguments: Any, **options: Any) -> Any:
        call()  # the first one compiles, which must not keep the other builds waiting
        torch.cuda.synchronize()
        with turns.open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return measure(call, *arguments, **options)

    benchmarker.benchmark_gpu = in_turn


class Peer:
    """A call that is compiled in a process of its own, and stays there. Compiling starts at once."""

    def __init__(self, compile_call: Callable[[], Call], turns: Path) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._result = self._process.submit(_compile, compile_call, turns)

    def result(self) -> torch.Tensor:
        return torch.from_numpy(self._result.result())

    def milliseconds(self) -> float:
        return self._process.submit(_time).result()


@torch.no_grad()
def _compile(compile_call: Callable[[], Call], turns: Path) -> Any:
    global _own_call
    let_inductor_take_turns(turns)
    _own_call = compile_call()
    return _own_call().float().cpu().numpy()


def _time() -> float:
    return milliseconds(_own_call)
