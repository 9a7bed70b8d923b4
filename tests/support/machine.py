"""Skips, with their reasons."""

from pathlib import Path

import pytest

from aitbuild.engine.machine import obstacle, resolve_target
from aitbuild.engine.toolchain import find_nvcc

needs_nvcc = pytest.mark.skipif(find_nvcc() is None, reason="nvcc is not installed")


def runnable(*names):
    """Targets as parameters, each skipped where this machine cannot run it."""
    reasons = {name: obstacle(resolve_target(name, Path()).spec) for name in names}
    return [
        pytest.param(name, marks=pytest.mark.skipif(bool(why), reason=f"{name}: {why}"))
        for name, why in reasons.items()
    ]


GPU_TARGETS = runnable("cuda:sm_90", "cuda:sm_80")
NEWEST_GPU_TARGET = [target for target in GPU_TARGETS if not target.marks[0].args[0]][:1] or GPU_TARGETS[:1]
