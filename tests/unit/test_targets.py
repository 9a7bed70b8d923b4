"""Which target a name means on a machine."""

from pathlib import Path

import pytest

import aitbuild
from aitbuild.toolchain import compilers, machine


def pretend(monkeypatch, capability=None, nvcc="13.0", amd=(), hipcc=None):
    monkeypatch.setattr(machine, "_gpu_capability", lambda: capability)
    monkeypatch.setattr(machine, "amd_architectures", lambda: list(amd))
    monkeypatch.setattr(machine, "find_hipcc", lambda: hipcc)
    monkeypatch.setattr(compilers, "_ask", lambda command: f"Cuda compilation tools, release {nvcc}")
    for module in (machine, compilers):
        monkeypatch.setattr(module, "find_nvcc", lambda: nvcc and "nvcc")


@pytest.mark.parametrize(
    ("capability", "nvcc", "chosen"),
    [(75, "13.0", 75), (87, "13.0", 86), (90, "13.0", 90), (103, "13.0", 100), (121, "12.8", 120), (120, "12.6", 89)],
)
def test_auto_takes_the_newest_target_that_runs_and_compiles(capability, nvcc, chosen, monkeypatch):
    pretend(monkeypatch, capability, nvcc)
    assert machine.resolve_target("auto", Path()).name == f"cuda:sm_{chosen}"


@pytest.mark.parametrize(
    ("kind", "has", "reason"),
    [
        ("cuda", {"capability": 70}, "this machine's GPU is sm_70, and no target runs on it"),
        ("cuda", {"capability": 89, "nvcc": None}, "this machine's GPU is sm_89, and nvcc was not found"),
        ("rocm", {"amd": ["gfx1100"], "hipcc": "hipcc"}, "this machine's GPU is gfx1100, and no target runs on it"),
    ],
)
def test_auto_says_why_it_leaves_a_gpu_unused(kind, has, reason, monkeypatch):
    pretend(monkeypatch, **has)
    assert [machine.resolve_target(name, Path()).unused_gpu for name in ("auto", "cpu")] == [reason, None]
    with pytest.raises(aitbuild.UsageError, match=reason):
        machine.resolve_target(kind, Path())


@pytest.mark.parametrize(
    ("name", "advice"),
    [("sm_70", "the oldest is cuda:sm_75"), ("sm_103a", "cuda:sm_100 runs on that GPU"), ("gfx1100", "only its own")],
)
def test_an_unknown_gpu_gets_no_suggestion_that_cannot_run_on_it(name, advice):
    with pytest.raises(aitbuild.UsageError, match=advice):
        machine.resolve_target(name, Path())


def test_joined_targets_go_from_the_oldest_to_the_newest():
    assert machine.resolve_target("sm_120+sm_80+sm_100", Path()).name == "cuda:sm_80+sm_100+sm_120"
