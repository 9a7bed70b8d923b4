"""On a GPU, a kernel that is faster alone must also make the whole call faster."""

from types import SimpleNamespace

import pytest

from aitbuild.measure.probe import Line
from aitbuild.measure.timings import Key, Timing, Timings
from aitbuild.measure.tuner import Case, Tuner

ALONE = {"untuned": 10.0, "fastest": 8.0, "second": 9.0, "slower": 11.0}


class ScriptedProbe:
    def __init__(self, in_a_call, is_host):
        self.program = SimpleNamespace(kernels=ALONE, sites=[SimpleNamespace(function=0)], is_host=is_host)
        self.in_a_call, self.timed = in_a_call, 0

    def prepare(self, function, sizes):
        return [], [Line(0, "untuned"), Line(1, "another")]

    def time(self, script, runs):
        self.timed += 1
        return self.in_a_call[script[0].kernel], []


@pytest.mark.parametrize(
    ("in_a_call", "is_host", "winner"),
    [
        ({"untuned": 100, "fastest": 102, "second": 101}, False, "untuned"),
        ({"untuned": 100, "fastest": 102, "second": 99}, False, "second"),
        ({}, True, "fastest"),
    ],
)
def test_the_whole_call_decides_and_is_timed_once(in_a_call, is_host, winner, monkeypatch):
    monkeypatch.setattr(Tuner, "_key", lambda self, case, name: Key("a device", name, ""))
    probe, timings = ScriptedProbe(in_a_call, is_host), Timings(None, print)
    for name, seconds in ALONE.items():
        timings.add(Key("a device", name, ""), Timing(seconds))
    tuner = Tuner(probe, timings, 60, None, print)
    case = Case(("a kernel", "rows 1-8"), 0, {}, {name: {"name": name} for name in ALONE})
    assert tuner.rank(case).winner == {"name": winner}
    timed = probe.timed
    assert tuner.rank(case).winner == {"name": winner} and probe.timed == timed
