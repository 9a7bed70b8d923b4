"""What tests/cuda/test_machines.py shows on the emulator, as far as one real GPU can."""

import os
import shutil
import signal
import sys
import time

import pytest
import torch

import aitbuild
from tests.support.building import ROOT
from tests.support.large_kernels import MODELS, build_with_lock
from tests.support.lookup import TABLE, build_lookup, build_table, run_silently, some_inputs, sums
from tests.support.machine import NEWEST_GPU_TARGET
from tests.support.running import assert_matches, eager

pytestmark = pytest.mark.parametrize("target", NEWEST_GPU_TARGET)


def require_cuda(target):
    if not target.startswith("cuda"):
        pytest.skip("this is about NVIDIA's GPUs")


def test_no_call_changes_the_threads_context(target, tmp_path):
    require_cuda(target)
    built = build_lookup(tmp_path, target, as_one_file=True)
    run_silently(sys.executable, ROOT / "tests/programs/contexts.py", built.library, PYTHONPATH=str(ROOT))


@pytest.mark.parametrize("name", MODELS)
def test_a_tuned_sm_80_library_with_a_smaller_kernel_in_reserve(target, name, tmp_path):
    require_cuda(target)
    built, module, x = build_with_lock(name, tmp_path, "cuda:sm_80")
    with built.session() as session:
        assert_matches(session.run([x]), eager(module, [x]), 5e-3)


@pytest.mark.parametrize("weights", ["embedded", "external"])
def test_large_weights_arrive_whole(target, weights, tmp_path):
    built, table = build_table(tmp_path, target, 600_001, options={"weights": weights})
    for _ in range(2):
        start = time.perf_counter()
        model = built.load()
        print(f"{table.nbytes / 1e9:.2f} GB of {weights} weights loaded in {time.perf_counter() - start:.3f} s")
    for ids in torch.arange(len(table)).split(5000):
        assert torch.equal(model(ids.cuda()).cpu(), table[ids])
    shutil.rmtree(tmp_path)


def test_a_model_outlives_a_copy_over_its_library(target, tmp_path):
    first, second = (build_lookup(tmp_path / str(x), target, table=TABLE * x, as_one_file=True) for x in (1, 2))
    inputs, old = some_inputs(5), first.load()
    shutil.copyfile(second.library, first.library)
    for model, table in ((first.load(), TABLE * 2), (old, TABLE)):
        assert torch.equal(model(*(x.cuda() for x in inputs))["sums"].cpu(), sums(*inputs, table))


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_gets_an_error(target, tmp_path):
    model, inputs = build_lookup(tmp_path, target, as_one_file=True).load(), [x.numpy() for x in some_inputs(5)]
    if not (child := os.fork()):
        is_refused = False
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            model(*inputs)
        except aitbuild.CallError as error:
            is_refused = "was forked" in str(error)
        finally:
            os._exit(0 if is_refused else 1)
    assert os.waitpid(child, 0)[1] == 0 and model(*inputs)["calls"] == 101
