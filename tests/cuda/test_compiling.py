"""What can be shown about CUDA libraries with nvcc and no GPU."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import torch

import aitbuild
from aitbuild.cli.main import main
from aitbuild.kernels.common.tilings import Tiling
from aitbuild.toolchain.machine import obstacle, resolve_target
from tests.support.building import ROOT, build, spec
from tests.support.cases import build_case
from tests.support.choosing import prefer
from tests.support.lookup import build_lookup, compile_program
from tests.support.machine import in_thorough_runs, needs_nvcc
from tests.support.tools import disassemble, global_symbols

pytestmark = [needs_nvcc, pytest.mark.slow]


@pytest.mark.parametrize(
    ("target", "precision", "instructions"),
    [
        ("cuda:sm_90", "float16", ["HGMMA.64x", "UTMALDG"]),
        ("cuda:sm_86", "bfloat16", ["HMMA.16816.F32.BF16", "LDGSTS"]),
        *in_thorough_runs(("cuda:sm_90", "bfloat16", ["F32.BF16", "HGMMA.64x"])),
        *in_thorough_runs(("cuda:sm_80", "float16", ["HMMA.16816.F32", "LDGSTS"])),
    ],
)
def test_half_matmuls_and_attention_use_tensor_cores(target, precision, instructions, tmp_path):
    _, built = build_case("transformer", tmp_path, target, precision)
    seen = set()
    for name, kernel in built.plan.kernels.items():
        skeleton = re.search(r'"(?:cuda|gpu)/([a-z]+)', kernel.text)[1]
        code = disassemble(built.work / "objects" / f"{name}.o")
        wanted = instructions if skeleton in ("matmul", "attention") else ["LDG.E.128", "STG.E.128"]
        assert all(instruction in code for instruction in wanted), (name, skeleton)
        assert f"arch = {target[5:]}" in code and "STL" not in code, f"{name} spills registers"
        seen.add(skeleton)
    assert seen == {"matmul", "attention", "rows", "pointwise"}


@pytest.mark.parametrize(
    ("target", "tiling", "instruction"),
    [
        ("cuda:sm_90", Tiling("wgmma", 64, 64, 6, split_k=4), "STAS"),
        ("cuda:sm_90", Tiling("wgmma", 192, 128, 5, cooperative=3), "USETMAXREG"),
        ("cuda:sm_80", Tiling("mma", 128, 256, 3), "HMMA.16816.F32"),
        ("cuda:sm_80", Tiling("cutlass_mma", 64, 64, 4), "HMMA.16816.F32"),
    ],
    ids=str,
)
def test_candidates_that_only_tuning_chooses_compile_and_spill_nothing(
    target, tiling, instruction, tmp_path, monkeypatch
):
    served = prefer(monkeypatch, tiling)
    module, options = (
        torch.nn.Sequential(torch.nn.Linear(512, 256), torch.nn.GELU()).half(),
        {"cutlass": "cutlass" in tiling.unit},
    )
    code = disassemble(
        build(tmp_path, module, [spec("float16", "n", 512)], {"n": 300}, target, options=options).library
    )
    assert served and instruction in code and "STL" not in code


class _Attend(torch.nn.Module):
    def forward(self, queries, keys):
        return torch.nn.functional.scaled_dot_product_attention(queries, keys, keys)


@pytest.mark.parametrize(("head", "keys"), [(80, 77), (128, 77), (256, "n"), (512, "n")])
def test_attention_keeps_the_sums_of_a_large_head_in_registers(head, keys, tmp_path):
    inputs = [spec("float16", 2, "n", head), spec("float16", 2, keys, head)]
    built = build(tmp_path, _Attend(), inputs, {"n": 8192}, "cuda:sm_90", as_one_file=True)
    code = disassemble(built.library)
    assert built.launches == 1 and "HGMMA" in code
    assert code.count("STL") < 16  # with the sums in memory there are hundreds


@pytest.mark.parametrize(("target", "instruction"), [("cuda:sm_90", "HGMMA.64x"), ("cuda:sm_80", "HMMA.16816.F32")])
def test_convolutions_gather_their_patches_for_the_tensor_cores(target, instruction, tmp_path):
    _, built = build_case("convolutions", tmp_path, target, "float16", as_one_file=True)
    functions = disassemble(built.library).split("Function :")[1:]
    assert sum(instruction in code and "LDGSTS" in code for code in functions) >= 5
    assert not any("STL" in code for code in functions)


def test_tma_reads_the_patches_of_many_channels(tmp_path):
    _, built = build_case("convolutions_of_few_and_many_channels", tmp_path, "cuda:sm_90", "float16", as_one_file=True)
    assert sum("IM2COL" in code for code in disassemble(built.library).split("Function :")) >= 3


@pytest.mark.parametrize("name", ["gathers", "scalars_and_empty_tensors", "long_rows", "sorting", "scatters"])
def test_other_kernels_compile(name, tmp_path):
    _, built = build_case(name, tmp_path, "cuda:sm_90", None, as_one_file=True)
    assert disassemble(built.library).count("Function :") == built.plan.kernels["kernels"].text.count('extern "C"')


def test_one_static_library_holds_two_architectures_and_needs_no_toolkit(tmp_path):
    built = build_lookup(tmp_path, "cuda:sm_80+sm_90", "float16", link=("shared", "static"))
    code = disassemble(built.library)
    assert "HGMMA.64x" in code and "HMMA.16816" in code
    assert global_symbols(built.library.with_suffix(".a")) == global_symbols(built.library)
    assert compile_program("stress", built, static=True).exists()
    needed = json.loads((built.prefix / "share/model/meta.json").read_text())["requires"]
    assert needed["gpus"] == ["sm_80", "sm_90"] and needed["driver"] and needed["glibc"]


def test_without_a_gpu_the_build_says_so_and_the_library_loads(tmp_path, capsys):
    if obstacle(resolve_target("cuda:sm_80", Path()).spec) is None:
        pytest.skip("this machine has a GPU")
    options = [str(ROOT / "build.yaml"), "-t", "cuda:sm_80", "--build-dir", str(tmp_path)]
    assert main(options) == 0
    assert "verification did not run, since this machine has no NVIDIA GPU" in capsys.readouterr().out
    assert main(["verify", *options]) == 1
    assert "cannot verify cuda:sm_80 here" in capsys.readouterr().err

    library = tmp_path / "encoder/cuda-sm_80/lib/libencoder.so"
    assert not re.search("cuda|cublas|cudnn|torch|python", subprocess.check_output(["ldd", library], text=True))
    with pytest.raises(aitbuild.Error, match="no usable NVIDIA GPU and driver"):
        aitbuild.load(library)
