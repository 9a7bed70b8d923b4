"""The tasks' kernels and runtime on the emulated GPUs, and through the real compilers."""

import pytest

from tests.support import choices, tasks
from tests.support.machine import in_thorough_runs, needs_emulator, needs_hipcc, needs_nvcc

pytestmark = [needs_nvcc, needs_hipcc, needs_emulator, pytest.mark.slow]
A100, MI100 = "emulated:sm_80", "emulated:gfx908"


@pytest.mark.parametrize(
    ("target", "precision"), [(A100, "float16"), *in_thorough_runs((A100, None), (MI100, "float16"))]
)
def test_experts_are_read_where_they_lie(target, precision, tmp_path):
    choices.check_experts(tmp_path, target, precision)


@pytest.mark.parametrize(("target", "queries"), [(A100, 1), *in_thorough_runs((A100, 20), (MI100, 1), (MI100, 20))])
def test_attention_reads_chosen_caches_where_they_lie(target, queries, tmp_path):
    choices.check_chosen_caches(tmp_path, target, "float16", queries)


@pytest.mark.parametrize("target", [MI100, *in_thorough_runs(A100)])
def test_sampling_needs_no_sort(target, tmp_path):
    choices.check_sampling(tmp_path, target)


def test_a_step_that_runs_ahead_leaves_no_trace(tmp_path):
    tasks.check_running_ahead(tmp_path, A100, tasks.emulated_model)


@pytest.mark.thorough
@pytest.mark.parametrize(("family", "target"), [("mixtral", A100), ("t5", MI100)])
def test_a_family_gives_transformers_tokens(family, target, tmp_path):
    tasks.check_family(family, tmp_path, target, 2, tasks.emulated_model)


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["cuda:sm_90", "rocm:gfx90a"])
def test_the_real_compilers_take_experts_and_sequences(target, tmp_path):
    checkpoint, task = tasks.generator_checkpoint(tmp_path, "mixtral"), {"kind": "generate", "sequences": 2}
    built = tasks.build_task(tmp_path, checkpoint, task, target, options={"precision": "float16"})
    assert built.library.exists() and built.plan.metadata["task"]["sequences"] == 2
