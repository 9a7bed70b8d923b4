"""Sizes from data, control flow and signals on the emulated GPUs."""

import pytest

from tests.support import products
from tests.support.machine import in_thorough_runs, needs_emulator, needs_hipcc, needs_nvcc
from tests.support.pipelines import PIPELINES, check_pipeline

pytestmark = [needs_nvcc, needs_hipcc, needs_emulator, pytest.mark.slow]
A100, MI100 = "emulated:sm_80", "emulated:gfx908"
IN_CI = [("branches_on_data", A100), ("loops", MI100), ("networks_on_what_is_selected", A100)]
OTHERS = [(name, target) for name in PIPELINES for target in (A100, MI100) if (name, target) not in IN_CI]


@pytest.mark.parametrize(("name", "target"), [*IN_CI, *in_thorough_runs(*OTHERS)])
def test_a_pipeline_matches_eager(name, target, tmp_path):
    check_pipeline(name, tmp_path, target)


@pytest.mark.thorough
def test_a_stream_keeps_its_state_through_a_branch(tmp_path):
    products.check_stream(tmp_path, MI100)
