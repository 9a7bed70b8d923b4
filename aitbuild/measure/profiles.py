"""Where a call's time goes, kernel by kernel."""

import json
import math
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import TypeVar

from aitbuild.formats.origins import Origin, layers_of
from aitbuild.ir.graph import Packed
from aitbuild.ir.module import dim_atom
from aitbuild.kernels.common.spec import Sizes
from aitbuild.measure.inputs import TimedCall, call_text
from aitbuild.measure.probe import Line, Probe

T = TypeVar("T")

_LEAST_ROUNDS, _MOST_ROUNDS, _SECONDS = 3, 25, 3.0
_REPLAYS = 5
_LEAST_LAUNCHES = 64  # in a graph; a shorter one ends before the host has started the next


@dataclass(frozen=True)
class KernelTime:
    name: str
    description: str
    layers: list[str]
    launches: int
    seconds: float  # of all its launches, as are the rest
    operations: int
    bytes: int
    weight_bytes: int  # a part of those


@dataclass(frozen=True)
class Span:
    kernel: str
    layers: list[str]
    seconds: float


@dataclass(frozen=True)
class Profile:
    device: str
    sizes: dict[str, int]
    seconds: float  # of a whole call
    kernels: list[KernelTime]  # the costliest first
    timeline: list[Span]
    function: str


def measure(probe: Probe, call: TimedCall, origins: Sequence[Origin]) -> Profile:
    function = probe.program.inputs.functions[call.function]
    units: Sizes = {dim_atom(x): call.sizes[x.name] // x.multiple_of for x in function.signature.dims}
    sites, script = probe.prepare(call.function, units)
    total, times = (_by_clock if probe.program.is_host else by_omission)(probe, script)
    moved = [site.kernel.spec.bytes_moved(units) for site in sites]
    positions = defaultdict(list)
    for line in script:
        positions[line.kernel].append(line.position)
    kernels = [
        KernelTime(
            name,
            sites[same[0]].kernel.spec.description,
            layers_of(origins, (number for i in same for number in sites[i].kernel.origins)),
            len(same),
            sum(times[i] for i in same),
            sum(sites[i].kernel.spec.operations(units) for i in same),
            sum(count for i in same for count in moved[i].values()),
            sum(count for i in same for node, count in moved[i].items() if isinstance(node.op, Packed)),
        )
        for name, same in positions.items()
    ]
    timeline = [Span(x.kernel, layers_of(origins, sites[x.position].kernel.origins), times[x.position]) for x in script]
    return Profile(probe.device, call.sizes, total, sorted(kernels, key=lambda x: -x.seconds), timeline, function.name)


def to_json(profiles: Sequence[Profile]) -> str:
    return json.dumps(list(map(asdict, profiles)))


def to_trace(profiles: Sequence[Profile]) -> str:
    """In Chrome's trace format, which Perfetto opens, with a track for each profile. Times are in microseconds."""
    events: list[dict[str, object]] = []
    for number, profile in enumerate(profiles, 1):
        track, start = {"pid": 1, "tid": number}, 0.0
        title = call_text(profile.function, profile.sizes).removeprefix("at ")
        events.append({"ph": "M", "name": "thread_name", "args": {"name": title}, **track})
        descriptions = {kernel.name: kernel.description for kernel in profile.kernels}
        for span in profile.timeline:
            details, length = {"kernel": span.kernel, "layers": span.layers}, round(span.seconds * 1e6, 3)
            name = descriptions[span.kernel]
            events.append({"ph": "X", "name": name, "ts": start, "dur": length, "args": details, **track})
            start = round(start + length + 0.001, 3)  # rounding must not make two spans overlap
    return json.dumps({"traceEvents": events})


def _by_clock(probe: Probe, script: list[Line]) -> tuple[float, list[float]]:
    totals, lines = zip(*_rounds(lambda: probe.time(script)), strict=True)
    return statistics.median(totals), list(map(statistics.median, zip(*lines, strict=True)))


def by_omission(probe: Probe, script: list[Line]) -> tuple[float, list[float]]:
    """A GPU's kernels overlap, and a timer between two would stop that. So each is timed by leaving it out.

    Other processes' work can only add time, so the quickest round counts.
    """
    calls = math.ceil(_LEAST_LAUNCHES / max(len(script), 1))
    names = [line.kernel for line in script]
    omitted = [None, *dict.fromkeys(names)]
    scripts = [[line for line in script if line.kernel != name] * calls for name in omitted]
    rounds = _rounds(lambda: [probe.time(shorter, _REPLAYS)[0] / calls for shorter in scripts])
    totals = dict(zip(omitted, map(min, zip(*rounds, strict=True)), strict=True))
    return totals[None], [max(totals[None] - totals[name], 0.0) / names.count(name) for name in names]


def _rounds(measure_once: Callable[[], T]) -> list[T]:
    measure_once()
    results: list[T] = []
    deadline = time.monotonic() + _SECONDS
    while len(results) < _LEAST_ROUNDS or (len(results) < _MOST_ROUNDS and time.monotonic() < deadline):
        results.append(measure_once())
    return results
