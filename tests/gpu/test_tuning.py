import contextlib
import importlib.util
import threading

import numpy as np
import pytest
import torch

import aitbuild
from tests.support.commands import answer
from tests.support.machine import GPU_TARGETS
from tests.support.projects import UserProject

pytestmark = pytest.mark.parametrize("target", GPU_TARGETS)


def project_for(target, folder, **options):
    project = UserProject(folder)
    project.manifest |= {"target": target, "dims": {"n": {"max": 64}}, "options": {"precision": "float16", **options}}
    project.write()
    return project


@contextlib.contextmanager
def busy_gpu():
    square, done = torch.ones(8192, 8192, device="cuda", dtype=torch.float16), threading.Event()

    def work():
        while not done.is_set():
            (square @ square @ square).sum().item()

    (thread := threading.Thread(target=work)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def test_tuning_profiling_and_timing(target, tmp_path):
    project = project_for(target, tmp_path)
    first = answer(tmp_path, "tune", "--cache-dir", "cache")
    rows = [row for ranking in first["rankings"][target] for row in ranking["candidates"]]
    assert [row for row in rows if row["failure"]] == [] and first["timed"] == len(rows)
    assert answer(tmp_path, "tune", "--cache-dir", "cache")["timed"] == 0
    model = aitbuild.load(answer(tmp_path, "--locked", "--cache-dir", "cache")["artifacts"][0]["library"])
    for size in range(1, 65):
        x = np.random.default_rng(size).normal(size=(size, 8)).astype(np.float32)
        np.testing.assert_allclose(model(x), project.expected(x), 1e-2, 1e-4)

    for company in (contextlib.nullcontext(), busy_gpu()):
        with company:
            [profile] = answer(tmp_path, "profile", "--cache-dir", "cache")["profiles"]
        times = [kernel["seconds"] for kernel in profile["kernels"]]
        print(f"{profile['seconds']:.1e} s, of which the kernels take {times}")
        assert 0 < sum(times) < 2 * profile["seconds"]
    [race] = answer(tmp_path, "bench", "--cache-dir", "cache")["latencies"]
    assert race["error"] < 1e-2 and race["aitbuild"]["calls"] == 100


def test_cutlass_is_in_the_ranked_report(target, tmp_path):
    if not target.startswith("cuda") or not importlib.util.find_spec("cutlass_library"):
        pytest.skip("CUTLASS needs CUDA, and the extra aitbuild[cutlass]")
    project_for(target, tmp_path, cutlass=True)
    rankings = answer(tmp_path, "tune", "--cache-dir", "cache")["rankings"][target]
    rows = [row for ranking in rankings for row in ranking["candidates"] if "cutlass" in str(row["parameters"])]
    assert rows and all(row["seconds"] for row in rows)
