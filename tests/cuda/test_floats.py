"""float32 and TF32 on tensor cores, compiled and emulated."""

import pytest
import torch

from tests.support import floats
from tests.support.building import build, plan, spec
from tests.support.cases import build_case
from tests.support.choosing import all_tilings, name_of, prefer
from tests.support.epilogues import check_epilogues
from tests.support.machine import in_thorough_runs, needs_emulator, needs_nvcc
from tests.support.tools import disassemble

pytestmark = [needs_nvcc, pytest.mark.slow]
A100 = "emulated:sm_80"
TILINGS = all_tilings(A100, is_half=False)


@needs_emulator
def test_float32_has_at_most_twice_pytorchs_error(tmp_path):
    floats.check_float32_accuracy(tmp_path, A100, 48, 768)


@needs_emulator
def test_tf32_rounds_its_operands(tmp_path):
    floats.check_tf32_accuracy(tmp_path, A100, 48, 256)


@needs_emulator
@pytest.mark.parametrize("precision", [None, *in_thorough_runs("tf32")])
def test_infinities_and_nans_are_float32s(precision, tmp_path):
    floats.check_special_values(tmp_path, A100, precision)


@needs_emulator
@pytest.mark.thorough
@pytest.mark.parametrize("tiling", TILINGS, ids=name_of)
def test_every_tiling_is_exact(tiling, tmp_path, monkeypatch):
    served = prefer(monkeypatch, tiling)
    check_epilogues(tmp_path, A100, "float32", 135, 133, batched=False, rows=(1, 129))
    assert served


@pytest.mark.parametrize("target", ["cuda:sm_90", *in_thorough_runs("cuda:sm_89")])
def test_matmuls_and_attention_use_tensor_cores_and_spill_nothing(target, tmp_path):
    _, built = build_case("transformer", tmp_path, target, None, as_one_file=True)
    functions = disassemble(built.library).split("Function :")[1:]
    assert {"attention", "matmul"} == {
        x for x in ("attention", "matmul") for code in functions if x in code and ".TF32" in code
    }
    assert not any("STL" in code for code in functions)


def test_tf32_leaves_the_modules_that_are_kept_in_float32(tmp_path):
    module = torch.nn.Sequential(torch.nn.Linear(64, 96), torch.nn.Linear(96, 64))
    built = build(
        tmp_path, module, [spec("float32", 40, 64)], None, "cuda:sm_80", "tf32", options={"keep_float32": "1"}
    )
    splits = {
        "{ return 96; }\n  using A" in x.text: "kSplitsFloats = true" in x.text for x in built.plan.kernels.values()
    }
    assert splits == {False: False, True: True} and built.plan.metadata["precision"] == "tf32"


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_75", "rocm:gfx90a"])
def test_a_target_without_tf32_computes_in_float32(target, tmp_path):
    module, inputs = torch.nn.Linear(64, 64), [spec("float32", 40, 64)]
    plans = [plan(tmp_path / x, module, inputs, None, target, x, has_toolchains=False) for x in ("tf32", "float32")]
    assert plans[0].kernels == plans[1].kernels and plans[0].metadata["precision"] == "float32"
