"""Skips, with their reasons."""

import platform
import shutil
from pathlib import Path

import pytest

from aitbuild.toolchain.compilers import find_hipcc, find_nvcc
from aitbuild.toolchain.machine import obstacle, resolve_target

CLANG = next(filter(None, map(shutil.which, ("clang++-15", "clang++"))), None)

needs_clang = pytest.mark.skipif(CLANG is None, reason="clang is not installed")
needs_nvcc = pytest.mark.skipif(find_nvcc() is None, reason="nvcc is not installed")
needs_hipcc = pytest.mark.skipif(find_hipcc() is None, reason="hipcc is not installed")
needs_emulator = pytest.mark.skipif(platform.machine() != "x86_64", reason="the emulator's fibres are for x86-64")


def runnable(*names):
    """Targets as parameters, each skipped where this machine cannot run it."""
    reasons = {name: obstacle(resolve_target(name, Path()).spec) for name in names}
    return [
        pytest.param(name, marks=pytest.mark.skipif(bool(why), reason=f"{name}: {why}"))
        for name, why in reasons.items()
    ]


_ALL_GPUS = runnable("cuda:sm_90", "cuda:sm_80", "rocm:gfx942", "rocm:gfx90a", "rocm:gfx908")
# Those that run here; with no GPU, one that is skipped with its reason.
GPU_TARGETS = [target for target in _ALL_GPUS if not target.marks[0].args[0]] or _ALL_GPUS[:1]
NEWEST_GPU_TARGET = GPU_TARGETS[:1]


def needs(*programs):
    missing = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def in_thorough_runs(*cases):
    """Further cases of a kind that `make test` already has, and has no time for."""
    return [pytest.param(*case if isinstance(case, tuple) else [case], marks=pytest.mark.thorough) for case in cases]
