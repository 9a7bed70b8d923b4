"""Branches on sizes, sizes from data, control flow and signals."""

import importlib.util
import os
import subprocess

import numpy as np
import pytest
import safetensors.numpy
import torch

import aitbuild
from tests.support import products
from tests.support.building import ROOT, Function, build, plan, spec
from tests.support.machine import in_thorough_runs
from tests.support.pipelines import PIPELINES, check_pipeline
from tests.support.running import CHECK_FAILED, INDEX_OUT_OF_RANGE, failing
from tests.support.shape_programs import check_shape_program

pytestmark = pytest.mark.slow
X = [spec("float32", "n", 4)]
USUAL_SEEDS, ALL_SEEDS = (0, 6), range(int(os.environ.get("AITBUILD_TEST_SHAPE_PROGRAMS", 300)))
VISION_PYTHON = os.environ.get("AITBUILD_TEST_VISION_PYTHON")


@pytest.mark.parametrize("precision", [None, *in_thorough_runs("float16")])
@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_matches_eager(name, precision, tmp_path):
    check_pipeline(name, tmp_path, "cpu", precision)


@pytest.mark.parametrize("seed", [*USUAL_SEEDS, *in_thorough_runs(*(x for x in ALL_SEEDS if x not in USUAL_SEEDS))])
def test_a_shape_program_is_right_at_every_size(seed, tmp_path):
    check_shape_program(seed, tmp_path)


@pytest.mark.parametrize("check", [products.check_listener, products.check_stream])
def test_a_product_matches_eager(check, tmp_path):
    check(tmp_path, "cpu")


def test_stable_diffusion_takes_its_schedulers_own_step_from_cxx_too(tmp_path):
    _, built = products.check_diffusion(tmp_path, "cpu")
    command = [
        "c++",
        "-std=c++17",
        ROOT / "examples/diffusion/generate.cpp",
        f"-I{built.prefix}/include",
        built.library,
    ]
    subprocess.run([*command, f"-Wl,-rpath,{built.library.parent}", "-o", tmp_path / "generate"], check=True)
    first, again, other = (subprocess.check_output([tmp_path / "generate", "1", "0", word, "2"]) for word in "778")
    assert first.startswith(b"P6\n32 32\n255\n") and len(first) == 13 + 32 * 32 * 3 and first == again != other


@pytest.mark.skipif(not VISION_PYTHON, reason="AITBUILD_TEST_VISION_PYTHON names no environment with torchvision")
@pytest.mark.skipif(bool(importlib.util.find_spec("torchvision")), reason="tests/vision runs in this environment")
def test_what_needs_torchvision_passes_in_its_own_environment(tmp_path):
    command = [VISION_PYTHON, "-m", "pytest", "-q", "-m", "not thorough", f"--basetemp={tmp_path}", "tests/vision"]
    finished = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert finished.returncode == 0 and " passed" in finished.stdout, finished.stdout[-6000:]


def test_true_shapes_reach_every_caller_and_are_verified(tmp_path):
    built = build(tmp_path, Function(lambda w, x: (x.T[:, x[:, 0] > 0], x + 1)), X, {"n": 9}, verifies=True)
    x = np.array([[1, 2, 3, 4], [-1, 0, 0, 0], [5, 6, 7, 8]], np.float32)
    assert "float32 [4, n] at most" in (built.prefix / "include/model.h").read_text()
    with aitbuild.connect(built.runner) as remote:
        for found in (built.load()(x), built.load()(torch.from_numpy(x)), remote(x)):
            assert found[0].tolist() == x.T[:, ::2].tolist() and found[1].shape == (3, 4)
        assert remote(-np.abs(x))[0].shape == (4, 0)
    safetensors.numpy.save_file({"x0": x}, tmp_path / "in")
    subprocess.run([built.runner, "run", tmp_path / "in", tmp_path / "out"], check=True)
    assert safetensors.numpy.load_file(tmp_path / "out")["0"].shape == (4, 2)
    assert "ok" in subprocess.check_output([built.runner, "check"], text=True)
    assert {row.verdict for row in built.verification if row.inputs == "9x4"} == {"ok"}


def test_what_eager_raises_on_such_data_fails_the_call(tmp_path):
    def model(w, x, place, steps):
        rows = x[x[:, 0] > 0]
        if steps < 0:
            raise ValueError("no steps")
        [count] = torch.while_loop(lambda count: count < steps, lambda count: (count + 1,), (torch.tensor(0),))
        return rows.amax(0), rows[place[None]], rows + x[x[:, 1] > 0], count

    inputs = [spec("float32", 3, 4, values=(1, 2)), spec("int64"), spec("int64")]
    library = build(tmp_path, Function(model), inputs, options={"max_loop_steps": 5}).load()
    x = np.array([[1, 1, 0, 0], [-1, -1, 0, 0], [2, 2, 0, 0]], np.float32)
    assert library(x, np.int64(-2), np.int64(5))[1].tolist() == [[1, 1, 0, 0]]
    for status, message, arguments in (
        (INDEX_OUT_OF_RANGE, "out of range", (x, 2, 0)),
        (CHECK_FAILED, "an empty tensor has no max|assertion failed", (-np.abs(x), 0, 0)),
        (CHECK_FAILED, "does not fit another|assertion failed", (x * [1, -1, 1, 1], 0, 0)),
        (CHECK_FAILED, "has not ended after 5 steps", (x, 0, 6)),
        (CHECK_FAILED, "ValueError at `raise ValueError", (x, 0, -1)),
    ):
        with failing(status, message):
            library(arguments[0].astype(np.float32), *map(np.int64, arguments[1:]))


def test_a_position_beyond_a_selection_fails_the_call(tmp_path):
    module = Function(lambda w, x: (x.real[x > 0][1], x[x > 0][-2]))
    library = build(tmp_path, module, [spec("float32", 4, values=(1, 2))]).load()
    assert [x.item() for x in library(torch.tensor([1.0, -2, 3, -4]))] == [3, 1]
    with pytest.raises(aitbuild.CallError, match=r"out of range|assertion failed"):
        library(torch.tensor([1.0, -2, -3, -4]))


def test_new_weights_are_folded_anew(tmp_path):
    (tmp_path / "model.py").write_text(
        "import torch\nclass Solver(torch.nn.Linear):\n"
        "    def forward(self, x):\n        return x @ self.weight.inverse()\n"
    )
    (tmp_path / "build.yaml").write_text(
        "name: m\nmodel:\n  source: model.py:Solver\n  weights: w.safetensors\n"
        "  args: {in_features: 2, out_features: 2, bias: false}\n"
        "inputs: {x: {dtype: float32, shape: [2]}}\ntarget: cpu\n"
    )
    for scale in (2, 4):
        safetensors.numpy.save_file({"weight": np.eye(2, dtype=np.float32) * scale}, tmp_path / "w.safetensors")
        [artifact] = aitbuild.build(tmp_path / "build.yaml")
        assert aitbuild.load(artifact.library)(np.ones(2, np.float32)).tolist() == [1 / scale] * 2


def test_a_while_loop_needs_a_bound_only_on_a_gpu(tmp_path):
    module = Function(lambda w, x: torch.while_loop(lambda x: x.sum() < 5000, lambda x: (x + 1,), (x,))[0])
    assert build(tmp_path / "cpu", module, [spec("float32", 1)]).load()(torch.zeros(1)).item() == 5000
    with pytest.raises(aitbuild.Error, match=r"on a GPU the while_loop in .* needs a bound.*options.max_loop_steps"):
        plan(tmp_path / "gpu", module, [spec("float32", 1)], target="cuda:sm_80")


def test_a_branch_on_a_value_changes_the_state_only_on_its_own_way(tmp_path):
    def model(w, x):
        if x.sum() > 0:
            w.total.add_(x)
        return w.total * 1

    library = build(tmp_path, Function(model, total=torch.zeros(1)), [spec("float32", 1)]).load()
    assert [library(torch.tensor([x])).item() for x in (2.0, -7.0, 3.0)] == [2, 2, 5]
