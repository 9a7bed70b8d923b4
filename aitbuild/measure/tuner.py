"""Ranks a kernel's candidates: each is checked, and then timed on the tensors that the model gives it."""

import hashlib
import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from aitbuild.ir.index import Dim
from aitbuild.kernels.common.spec import Sizes
from aitbuild.manifest.lock import Parameters, Place
from aitbuild.measure.probe import Line, Probe, Site
from aitbuild.measure.timings import Key, Timing, Timings
from aitbuild.schedule.memory import largest_bytes
from aitbuild.support.errors import Error

T = TypeVar("T")

# Of the largest element, by the narrowest type that a kernel touches: a few roundings.
_TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "tf32": 4e-3, "float32": 1e-4}
_ROUNDS = 5
_CONTENDING = 1.25  # a candidate that is this many times slower than the best after two rounds gets no more
_MARGIN = 1.02  # by which the cost model's choice must be beaten, so that noise does not rewrite the lock
_SCRIPT_SECONDS, _MOST_LINES = 4e-3, 256
_GPU_SCRIPT_SECONDS, _LEAST_GPU_LINES = 1.5e-3, 12
_FINALISTS, _LEAST_CALL_LINES, _CALL_REPLAYS = 2, 32, 5


@dataclass(frozen=True)
class Case:
    place: Place
    site: int
    sizes: Sizes
    tried: Mapping[str, Parameters]  # by the kernel's name; the cost model's choice first


@dataclass(frozen=True)
class Ranked:
    parameters: Parameters
    seconds: float | None
    failure: str
    is_default: bool


@dataclass(frozen=True)
class Ranking:
    kernel: str
    bucket: str
    candidates: list[Ranked]  # the fastest first
    winner: Parameters
    timed: int  # how many were not in the database
    took: float


class _OutOfTimeError(Exception):
    pass


class Tuner:
    def __init__(
        self, probe: Probe, timings: Timings, budget: float, timeout: float | None, report: Callable[[str, str], None]
    ) -> None:
        self._probe, self._timings, self._timeout, self._report = probe, timings, timeout, report
        self._deadline = time.monotonic() + budget
        self._has_finished_one = False
        self._cursor = 0  # in the weights

    def rank(self, case: Case) -> Ranking | None:
        """None if the budget ends first. The first case that needs timing is always finished."""
        start, compiled = time.monotonic(), self._probe.program.kernels
        found = {name: self._recorded(case, name) for name in case.tried if name in compiled}
        if unknown := [name for name, timing in found.items() if timing is None]:
            try:
                found |= self._measure(case, unknown)
            except _OutOfTimeError:
                return None
            self._has_finished_one = True
        results = [found.get(name) or Timing(None, "it did not compile") for name in case.tried]
        rows = [
            Ranked(x, y.seconds, y.failure, y is results[0]) for x, y in zip(case.tried.values(), results, strict=True)
        ]
        if not any(row.seconds for row in rows):
            raise Error(f"every candidate for {', '.join(case.place)} failed; of the first, {rows[0].failure}")
        winner = self._winner(case, {name: x.seconds or math.inf for name, x in zip(case.tried, results, strict=True)})
        rows.sort(key=lambda row: row.seconds or math.inf)
        return Ranking(*case.place, rows, case.tried[winner], len(unknown), time.monotonic() - start)

    def _winner(self, case: Case, times: Mapping[str, float]) -> str:
        default = next(iter(times))
        faster = sorted((name for name in times if times[name] * _MARGIN < times[default]), key=times.__getitem__)
        if faster and times[default] < math.inf and not self._probe.program.is_host:
            whole = self._times_of_whole_calls(case, [default, *faster[:_FINALISTS]])
            return min(whole, key=whole.__getitem__)
        return faster[0] if faster else default

    def _times_of_whole_calls(self, case: Case, names: list[str]) -> dict[str, float]:
        """With each kernel in the place of the first. A GPU's kernels overlap, and share its caches and its power."""
        _, script = self._probe.prepare(self._probe.program.sites[case.site].function, case.sizes)
        model = hashlib.sha256(" ".join(line.kernel for line in script).encode()).hexdigest()
        alone = {name: self._key(case, name) for name in names}
        keys = {name: key._replace(sizes=f"{key.sizes} in {model}") for name, key in alone.items()}
        times = {name: timing.seconds or math.inf for name, key in keys.items() if (timing := self._timings.find(key))}
        if len(times) == len(names):
            return times

        def seconds_with(name: str) -> float:
            changed = [line._replace(kernel=name) if line.kernel == names[0] else line for line in script]
            return self._probe.time(changed * math.ceil(_LEAST_CALL_LINES / len(script)), _CALL_REPLAYS)[0]

        rounds = [{name: seconds_with(name) for name in names} for _ in range(_ROUNDS)]
        times = {name: statistics.median(seconds[name] for seconds in rounds) for name in names}
        for name, seconds in times.items():
            self._timings.add(keys[name], Timing(seconds))
        return times

    def _recorded(self, case: Case, name: str) -> Timing | None:
        return self._timings.find(self._key(case, name)) or self._timings.find(self._failure_key(case, name))

    def _measure(self, case: Case, names: list[str]) -> dict[str, Timing]:
        results: dict[str, Timing] = {}
        site = self._probe.program.sites[case.site]

        def attempt(name: str, sizes: Sizes, action: Callable[[], T]) -> T | None:
            if time.monotonic() > self._deadline and self._has_finished_one:
                raise _OutOfTimeError
            try:
                return action()
            except Error as error:
                failure = str(error).replace(self._probe.name, "it", 1).partition("\n")[0]
            self._probe.restart()
            self._expect(case, sizes)  # if this fails too, the machine is at fault and not the candidate
            results[name] = Timing(None, failure)
            self._timings.add(self._failure_key(case, name), results[name])
            self._report(f"{case.tried[name]} for {', '.join(case.place)}", failure)
            return None

        awkward = _awkward(case.sizes)
        for sizes in (awkward, case.sizes) if awkward != case.sizes else (case.sizes,):
            line, timeout = self._expect(case, sizes)
            for name in [name for name in names if name not in results and line]:
                attempt(name, sizes, partial(self._require_right, name, site, timeout))
        assert line is not None, "a case has rows"

        count = self._line_count(line)
        times: dict[str, float] = {}
        for number in range(_ROUNDS):  # candidates take turns, so that a change in the machine's speed reaches all
            limit = min(times.values(), default=0) * _CONTENDING if number > 1 else math.inf
            for name in [name for name in names if name not in results and times.get(name, 0) <= limit]:
                if seconds := attempt(name, case.sizes, partial(self._time, line, name, site, count, timeout)):
                    times[name] = min(seconds, times.get(name, math.inf))
        for name in times.keys() - results.keys():
            results[name] = Timing(times[name])
            self._timings.add(self._key(case, name), results[name])
        return results

    def _expect(self, case: Case, sizes: Sizes) -> tuple[Line | None, float]:
        """Runs the model as far as the case's launch. Returns that, and how long a candidate may take over it."""
        wanted = self._probe.program.sites[case.site]
        sites, script = self._probe.prepare(wanted.function, sizes)
        line = next((line for line, site in zip(script, sites, strict=True) if site is wanted), None)
        start = time.monotonic()
        if line:
            self._probe.expect(script[: line.position + 1])
        return line, self._timeout or 20 + 50 * (time.monotonic() - start)

    def _require_right(self, name: str, site: Site, timeout: float) -> None:
        types = [*(node.dtype.name for node in site.tensors), *site.kernel.spec.words()]  # the words may have tf32
        tolerance = max(_TOLERANCES.get(name, 1e-9) for name in types)
        if (error := max(self._probe.errors(name, timeout), default=0)) > tolerance:
            raise Error(f"its result is wrong, by {error:.1e} of the largest element")

    def _line_count(self, line: Line) -> int:
        """A GPU's script is replayed. Where weights take a share of its time that matters, they outgrow the cache."""
        is_host = self._probe.program.is_host
        seconds, least = (_SCRIPT_SECONDS, 1) if is_host else (_GPU_SCRIPT_SECONDS, _LEAST_GPU_LINES)
        return min(max(math.ceil(seconds / self._probe.time([line], least)[0]), least), _MOST_LINES)

    def _time(self, line: Line, name: str, site: Site, count: int, timeout: float) -> float:
        """Each launch reads the next stretch of the model's weights, which is then as cold as in a call."""
        (pointer, length), script = _weights_of(site), []
        for _ in range(count):
            self._cursor = (self._cursor if self._cursor + length <= self._probe.program.weight_bytes else 0) + length
            script.append(Line(line.position, name, pointer, self._cursor - length))
        total, lines = self._probe.time(script, 1 if self._probe.program.is_host else 3, timeout)
        return statistics.median(lines) if lines else total / count

    def _failure_key(self, case: Case, name: str) -> Key:
        """Another timeout gives a candidate another chance."""
        key = self._key(case, name)
        return key._replace(sizes=f"{key.sizes}, timeout {self._timeout}")

    def _key(self, case: Case, name: str) -> Key:
        """With what the kernel sees of the sizes, since another model has other dims."""
        site = self._probe.program.sites[case.site]
        domain = site.kernel.spec.domain
        sizes = [size.evaluate(case.sizes) for size in (domain.rows, domain.columns, *(x.size for x in site.tensors))]
        return Key(
            self._probe.device,
            self._probe.program.kernels[name],
            str([*sizes, site.kernel.spec.operations(case.sizes)]),
        )


def _weights_of(site: Site) -> tuple[int, int]:
    """The pointer to a matmul's weights, and their length in bytes."""
    weights = site.kernel.spec.streamed_weights
    return (site.tensors.index(weights), largest_bytes(weights)) if weights else (-1, 0)


def _awkward(sizes: Sizes) -> Sizes:
    """Small and odd, so that every tile hangs over an edge."""
    return {dim: min((dim.low + 2) | 1, dim.high) for dim in sizes if isinstance(dim, Dim)}
