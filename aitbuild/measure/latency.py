"""A library's latency beside eager PyTorch's, on the same inputs, once its result has been checked."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from aitbuild.formats.comparisons import tolerance_for
from aitbuild.loader.model import load
from aitbuild.manifest.project import Project
from aitbuild.measure.comparing import compare
from aitbuild.measure.inputs import Inputs, TimedCall, call_text
from aitbuild.support.errors import Error

Contender = tuple[Callable[[], None], Callable[[], object]]  # what resets its state, and what calls it

_PERCENTILES = (50, 90, 99)
_TURNS, _MOST_SECONDS = 5, 20.0


@dataclass(frozen=True)
class Latency:
    calls: int
    seconds: dict[str, float]  # by percentile


@dataclass(frozen=True)
class Race:
    sizes: dict[str, int]
    error: float  # relative, against eager in float32
    aitbuild: Latency
    eager: Latency
    function: str


def race(
    project: Project, library: Path, reference: Path, timed: Sequence[TimedCall], calls: int, threads: int, noise: float
) -> list[Race]:
    """It runs in a child process, since it imports torch. `noise` is that of rounded activations."""
    from aitbuild.frontend.reference.peer import Peer

    ours = load(library, threads=threads)
    tolerance = max(tolerance_for(ours.metadata["precision"], project.manifest.verify.tolerance), noise)
    peer = Peer(project, ours.metadata, threads, reference.parent)
    inputs = Inputs(ours.described, reference)
    races = []
    for call in timed:
        arrays, name = list(inputs.at(call).values()), ours.described[call.function].name
        ours.reset()
        results = zip(
            ours.run_flat([x.copy() for x in arrays], call.function), peer.expected(call.function, arrays), strict=True
        )
        error = max((compare(got, wanted, wanted.dtype.kind == "f").error for got, wanted in results), default=0.0)
        if error > tolerance:
            raise Error(
                f"{call_text(name, call.sizes)} the library is {error:.1e} from eager PyTorch, so it is not timed"
            )
        tensors = peer.on_device(arrays)
        contenders: list[Contender] = [
            (ours.reset, partial(ours.run_flat, tensors, call.function)),
            (peer.reset, peer.call_with(call.function, tensors)),
        ]
        own, eager = _in_turns(contenders, peer.wait, calls)
        races.append(Race(call.sizes, error, own, eager, name))
    return races


def _in_turns(contenders: Sequence[Contender], wait: Callable[[], None], calls: int) -> list[Latency]:
    """A slow model gets fewer calls."""
    samples: list[list[float]] = [[] for _ in contenders]
    for turn in range(_TURNS):
        for (reset, call), times in zip(contenders, samples, strict=True):
            time.sleep(0.05)  # until the other's threads have stopped spinning
            deadline = time.monotonic() + _MOST_SECONDS / _TURNS / len(contenders)
            for number in range(-1, len(range(turn, calls, _TURNS))):
                reset()
                start = time.perf_counter()
                call()
                wait()
                if number < 0:  # the first one warms up
                    continue
                times.append(time.perf_counter() - start)
                if time.monotonic() > deadline:
                    break
    return [Latency(len(times), {f"p{n}": float(np.percentile(times, n)) for n in _PERCENTILES}) for times in samples]
