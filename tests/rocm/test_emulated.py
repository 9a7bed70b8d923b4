"""GPU kernels and host code, unchanged, on the CPU: ROCm's with 64 lanes, and those that CUDA shares with 32."""

import shutil

import pytest
import torch
import transformers

import aitbuild
from aitbuild.toolchain import tool_steps
from tests.support import arithmetic, state
from tests.support.building import ROOT, Function, build, spec
from tests.support.cases import CASES, build_case, check_case
from tests.support.choosing import all_tilings, prefer
from tests.support.emulating import EmulatedSession
from tests.support.epilogues import SHAPES, check_convolutions, check_epilogues, check_reductions
from tests.support.excitation import check_squeezing
from tests.support.lookup import build_lookup, compile_program, run_silently
from tests.support.machine import in_thorough_runs, needs_emulator, needs_hipcc, needs_nvcc
from tests.support.running import assert_matches, eager
from tests.support.zoo import ZOO, seeded_checkpoint

pytestmark = [needs_hipcc, needs_emulator, pytest.mark.slow]
MI100, MI200 = "emulated:gfx908", "emulated:gfx90a"
TILINGS = list(zip(all_tilings(MI100, is_half=True), ["float32", "bfloat16", "float16"] * 2, strict=True))
ALSO_IN_HALF = ("transformer", "attention_head_sizes", "convolutions")


@pytest.mark.parametrize("name", [*(x for x in CASES if x not in ALSO_IN_HALF), *in_thorough_runs(*ALSO_IN_HALF)])
def test_case_matches_eager(name, tmp_path):
    check_case(name, tmp_path, MI100, None)


@pytest.mark.parametrize("check", arithmetic.CHECKS)
def test_hard_values(check, tmp_path):
    check(tmp_path, MI200)


def test_a_depthwise_convolution_begins_its_reductions(tmp_path):
    check_squeezing(tmp_path, MI200, None, 141, ((1, 1, 1), (2, 3, 19)))


def test_long_sums(tmp_path):
    arithmetic.check_long_sums(tmp_path, MI200, rows=40_000)


def test_a_failed_call_spoils_the_state(tmp_path):
    assert state.check_call_after_a_failure(tmp_path, MI200)


@pytest.mark.parametrize(
    ("name", "target", "precision"),
    [
        ("transformer", MI100, "float16"),
        ("attention_masks", MI100, "bfloat16"),
        ("attention_head_sizes", MI200, "float16"),
        ("convolutions", MI200, "bfloat16"),
    ],
)
def test_case_matches_eager_in_half_precision(name, target, precision, tmp_path):
    check_case(name, tmp_path, target, precision)


@needs_nvcc
@pytest.mark.parametrize(
    "name", ["reductions", "long_rows", "gathers", "positions_and_scans", *in_thorough_runs("sorting", "scatters")]
)
def test_the_kernels_that_cuda_shares_match_eager_with_32_lanes(name, tmp_path):
    check_case(name, tmp_path, "emulated:sm_80", None)


def epilogue_cases(*batched):
    return zip(SHAPES, ["float32", "float16", "bfloat16"] * 2, batched * 3, strict=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "batched"), [*epilogue_cases(False, True), *in_thorough_runs(*epilogue_cases(True, False))]
)
def test_epilogues_are_exact(shape, dtype, batched, tmp_path):
    check_epilogues(tmp_path, MI200 if batched else MI100, dtype, *shape, batched)


@pytest.mark.parametrize(("tiling", "dtype"), [*TILINGS[::2], *in_thorough_runs(*TILINGS[1::2])])
def test_every_tiling_is_exact(tiling, dtype, tmp_path, monkeypatch):
    prefer(monkeypatch, tiling)
    check_convolutions(tmp_path / "convolutions", MI100, dtype)
    check_reductions(tmp_path / "reductions", MI100, dtype, 194, 72)


def test_state_and_changed_inputs(tmp_path):
    state.check_state(tmp_path / "state", MI100)
    state.check_changed_inputs(state.build_changing(tmp_path / "changing", MI100))


def test_misuse_of_the_runtime(tmp_path):
    program = compile_program("misuse", build_lookup(tmp_path, MI100, "float16"), "-fsanitize=address")
    options = f"allocator_may_return_null=1:detect_stack_use_after_return=0:log_path={tmp_path}/log"
    run_silently(program, EMULATED_GPU="gfx908", ASAN_OPTIONS=options)


def test_a_small_resnet_with_a_dynamic_batch(tmp_path):
    entry = ZOO["resnet50"]
    checkpoint = seeded_checkpoint(tmp_path / "checkpoint", entry.architecture, entry.small)
    model = transformers.ResNetForImageClassification.from_pretrained(checkpoint)
    built = build(tmp_path, model, [spec("float32", "n", 3, 40, 36)], {"n": 5}, MI100, "float16", as_one_file=True)
    with built.session() as session:
        for images in (torch.randn(n, 3, 40, 36) for n in (1, 2, 5)):
            assert_matches(session.run([images]), eager(model, [images]), 1e-2)


@pytest.mark.parametrize(
    ("file", "right", "wrong", "finding"),
    [
        ("mfma.h", "row / 4 % 2 * 16 + row / 8 % 4 * 4", "row / 16 % 2 * 16 + row / 4 % 4 * 4", "output 0"),
        ("matmul_mfma.h", "    __syncthreads();\n", "", "output 0"),
        ("matmul_mfma.h", "half ^= 1", "half = 0", "output 0"),
        ("matmul_mfma.h", "if (row_of(pass) < kRows) to", "if (row_of(pass) <= kRows) to", "global-buffer-overflow"),
        ("mfma.h", "if (first >= length) return Chunk{};", "", "heap-buffer-overflow"),
    ],
    ids=["lane layout", "removed barrier", "single buffer", "beyond LDS", "beyond a buffer"],
)
def test_a_planted_error_is_found(file, right, wrong, finding, tmp_path, monkeypatch):
    static = shutil.copytree(ROOT / "static", tmp_path / "static")
    text = (static / "rocm" / file).read_text()
    assert text.count(right) == 1
    (static / "rocm" / file).write_text(text.replace(right, wrong))
    monkeypatch.setattr(tool_steps, "data_folder", lambda _: static)
    module, x = Function(lambda w, x: x @ w.weight, weight=torch.randn(72, 64)), torch.randn(32, 72)
    built = build(tmp_path, module, [spec("float32", *x.shape)], None, MI100)
    with pytest.raises(AssertionError, match=finding), built.session() as session:
        assert_matches(session.run([x]), eager(module, [x]), 1e-4)


def test_another_gpu_is_refused(tmp_path):
    _, built = build_case("changes_in_place", tmp_path, MI100, None, as_one_file=True)
    session = EmulatedSession(built.library, built.plan.metadata, gpu="gfx1100")
    with pytest.raises(aitbuild.Error, match=r"built for rocm:gfx908, and GPU 0 is gfx1100$"), session:
        pass


@pytest.mark.parametrize(("target", "expected"), [(MI100, 2**-4), (MI200, 0)])
def test_only_gfx90a_takes_a_subnormal_half_for_zero(target, expected, tmp_path):
    module = Function(lambda w, x: x @ w.a, a=torch.full((32, 32), 2.0**11).half())
    with build(tmp_path, module, [spec("float16", 32, 32)], None, target, as_one_file=True).session() as session:
        assert (session.run([torch.full((32, 32), 2.0**-20).half()])[0] == expected).all()
