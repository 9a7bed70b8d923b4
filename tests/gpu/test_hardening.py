import shutil
import subprocess

import pytest
import torch

import aitbuild
from aitbuild.measure.verify import compare_with_reference
from tests.support import lookup
from tests.support.building import ROOT
from tests.support.lookup import build_lookup, compile_program, run_silently
from tests.support.machine import NEWEST_GPU_TARGET

pytestmark = pytest.mark.parametrize("target", NEWEST_GPU_TARGET)


def test_misuse_and_threads_with_the_static_library(target, tmp_path):
    built = build_lookup(tmp_path, target, "float16", link=("shared", "static"), as_one_file=True)
    run_silently(compile_program("misuse", built, static=True))
    run_silently(compile_program("stress", built, static=True), 8, 10_000)


def test_misuse_and_threads_under_compute_sanitizer(target, tmp_path):
    if not target.startswith("cuda") or shutil.which("compute-sanitizer") is None:
        pytest.skip("there is no compute-sanitizer for this GPU")
    built = build_lookup(tmp_path, target, "float16", as_one_file=True)
    command = ["compute-sanitizer", "--error-exitcode=9", "--leak-check=full"]
    # The first asks for more memory than there is, on purpose.
    for words in (
        ["--report-api-errors=no", compile_program("misuse", built)],
        [compile_program("stress", built), "8", "10000"],
    ):
        finished = subprocess.run([*command, *words], capture_output=True, text=True)
        assert finished.returncode == 0, finished.stdout[:3000] + finished.stderr[-1000:]


def test_memory_stays_flat(target, tmp_path):
    lookup.check_memory_stays_flat(build_lookup(tmp_path, target, "float16", as_one_file=True).load(), "cuda")


def test_a_tensor_of_over_two_billion_elements(target, tmp_path):
    lookup.check_indices_past_32_bits(tmp_path, target, "cuda")


def test_one_library_with_external_weights_picks_its_architecture(target, tmp_path):
    joined = "cuda:sm_80+sm_90" if target.startswith("cuda") else "rocm:gfx908+gfx90a"
    built = build_lookup(tmp_path, joined, "float16", options={"weights": "external"})
    assert f"on {target}," in subprocess.check_output([built.runner, "bench"], text=True)
    with aitbuild.connect(built.runner) as model:
        assert all(row.passed for row in compare_with_reference(model, next(built.prefix.rglob("reference.*")), None))


def test_state_inside_the_callers_graph(target, tmp_path):
    model, graph = build_lookup(tmp_path, target, "float16", as_one_file=True).load(), torch.cuda.CUDAGraph()
    inputs = [x.cuda() for x in lookup.some_inputs(9)]
    with torch.cuda.graph(graph):
        result = model(*inputs)
    for replays in (3, 2):
        model.reset()
        for _ in range(replays):
            graph.replay()
        assert result["calls"] == 100 + replays and torch.equal(
            result["sums"].cpu(), lookup.sums(*lookup.some_inputs(9))
        )


def test_a_library_for_another_gpu_is_refused(target, tmp_path):
    text = (ROOT / "targets/cuda-sm_86.yaml").read_text().replace("runs_on_later: true", "runs_on_later: false")
    (tmp_path / "other.yaml").write_text(text)
    other = {"rocm:gfx908": "gfx90a", "rocm:gfx90a": "gfx908"}.get(target, tmp_path / "other.yaml")
    if target.startswith("cuda") and torch.cuda.get_device_capability() == (8, 6):
        pytest.skip("this GPU is the one that stands for another")
    with pytest.raises(aitbuild.Error, match=r"the library was built for .*, and GPU 0 is"):
        build_lookup(tmp_path, other, as_one_file=True).load()
