"""What can be shown about ROCm libraries with hipcc and no GPU."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest

import aitbuild
from aitbuild.cli.main import main
from aitbuild.formats.plan import Plan
from aitbuild.loader.library import Library
from aitbuild.toolchain.compilers import find_hipcc, find_toolchain
from aitbuild.toolchain.gpu_probe import amd_architectures
from aitbuild.toolchain.machine import resolve_target
from tests.support.building import ROOT, Built, build, plan
from tests.support.cases import CASES, build_case
from tests.support.commands import answer
from tests.support.machine import in_thorough_runs, needs, needs_hipcc
from tests.support.projects import UserProject
from tests.support.tools import amd_kernels

pytestmark = [needs_hipcc, pytest.mark.slow]
HIP_7 = os.environ.get("AITBUILD_TEST_HIP_7")


def check_code(built, instruction):
    """Returns the skeletons that it saw."""
    seen = set()
    for skeleton, code, numbers in amd_kernels(built):
        assert numbers["wavefront_size"] == 64 and numbers["group_segment_fixed_size"] <= 65536
        if skeleton in ("matmul_mfma", "attention"):
            assert f"v_mfma_f32_{instruction} " in code, skeleton
            spills = [numbers[key] for key in ("vgpr_spill_count", "sgpr_spill_count", "private_segment_fixed_size")]
            assert spills == [0, 0, 0], (skeleton, numbers)
        seen.add(skeleton)
    return seen


@pytest.mark.parametrize(
    ("name", "target", "precision", "instruction", "skeletons"),
    [
        ("transformer", "gfx908", "float16", "16x16x16f16", {"matmul_mfma", "attention", "rows"}),
        ("attention_head_sizes", "gfx908", "bfloat16", "16x16x8bf16", {"attention"}),
        *in_thorough_runs(("attention_head_sizes", "gfx90a", None, "16x16x4f32", {"attention"})),
        ("convolutions", "gfx90a", "bfloat16", "16x16x16bf16_1k", {"matmul_mfma", "depthwise"}),
        ("scatters", "gfx908", None, "", {"scatter", "scan", "pointwise"}),
        ("sorting", "gfx90a", None, "", {"sort"}),
    ],
)
def test_anchors_use_the_matrix_cores_and_spill_nothing(name, target, precision, instruction, skeletons, tmp_path):
    _, built = build_case(name, tmp_path, target, precision, as_one_file=True)
    assert check_code(built, instruction) >= skeletons


@pytest.mark.pretrained
@pytest.mark.parametrize("target", ["gfx908", "gfx90a"])
@pytest.mark.parametrize("manifest", ["../benchmarks/minilm/build.yaml", "zoo/resnet50.yaml", "zoo/distilgpt2.yaml"])
def test_real_models_build(manifest, target, tmp_path):
    overrides = ["options.precision=float16"]
    [artifact] = aitbuild.build(ROOT / "examples" / manifest, target, build_dir=tmp_path, overrides=overrides)
    path = next(tmp_path.rglob("plan.json"))
    seen = check_code(Built(artifact.library, path.parent, Plan.read(path), False), "16x16x16f16")
    assert seen >= ({"matmul_mfma"} if "resnet" in manifest else {"matmul_mfma", "attention"})


def test_with_no_gpu_the_build_says_so_and_the_library_loads(tmp_path, capsys):
    if amd_architectures():
        pytest.skip("this machine has an AMD GPU")
    (tmp_path / "model.py").write_text("import torch\nmake = lambda: torch.nn.Linear(8, 8)\n")
    inputs = "{x: {dtype: float32, shape: [2, 8]}}"
    (tmp_path / "build.yaml").write_text(f"name: m\nmodel: {{source: model.py:make}}\ninputs: {inputs}\ntarget: gfx908")
    assert main([str(tmp_path / "build.yaml")]) == 0
    assert "verification did not run, since this machine has no AMD GPU" in capsys.readouterr().out

    path = tmp_path / "build/m/rocm-gfx908/lib/libm.so"
    needed = set(re.findall(r"NEEDED +lib([^.]+)", subprocess.check_output(["objdump", "-p", path], text=True)))
    assert needed - {"c", "m", "stdc++", "gcc_s", "pthread"} == {"amdhip64"}
    library = Library(path)
    assert library.functions["model_create"](None, ctypes.c_void_p()) == 13  # AIT_NO_DEVICE
    assert library.functions["last_error"]().startswith(b"no usable AMD GPU and driver")


def test_a_compiler_that_does_not_know_the_gpu_is_named(tmp_path):
    target = resolve_target("gfx942", Path()).spec.model_copy(update={"architecture": "gfx9ff"})
    with pytest.raises(aitbuild.Error, match="does not know gfx9ff: install a later ROCm"):
        find_toolchain(target)


@needs("clang++-19")
@pytest.mark.skipif(not HIP_7, reason="AITBUILD_TEST_HIP_7 does not name a folder with HIP 7's headers")
@pytest.mark.parametrize(
    ("name", "precision", "instruction"),
    [("transformer", "float16", "16x16x16_f16"), *in_thorough_runs(("convolutions", "bfloat16", "16x16x16_bf16"))],
)
def test_gfx942_compiles_against_the_headers_of_hip_7(name, precision, instruction, tmp_path):
    """With no hipcc of that release here, its compiler is called directly, and nothing is linked."""
    case = CASES[name]
    kernels = plan(tmp_path, case.make(), case.inputs, case.dims, "gfx942", precision, has_toolchains=False).kernels
    (tmp_path / "kernels.hip").write_text("".join(kernel.text for kernel in kernels.values()))
    common = ["clang++-19", "-std=c++17", f"-I{ROOT}/static", f"-I{HIP_7}", "-D__HIP_PLATFORM_AMD__"]
    device = ["-x", "hip", "--offload-arch=gfx942", "--cuda-device-only", "-nogpulib", "-O3", "-S", "-o", "-"]
    macros = ["-DAIT_WAVE=64", "-DAIT_SHARED_BYTES=65536", "-Wno-bitwise-conditional-parentheses"]
    code = subprocess.check_output([*common, *macros, *device, tmp_path / "kernels.hip"], text=True)
    assert f"v_mfma_f32_{instruction} " in code
    runtime = [ROOT / "static" / x for x in ("gpu/backend.cpp", "rocm/vendor.cpp", "probe/gpu_stopwatch.cpp")]
    subprocess.run([*common, "-fsyntax-only", *runtime], check=True)


def test_objects_are_the_same_every_time(tmp_path, monkeypatch):
    case, libraries = CASES["changes_in_place"], []
    for name in ("first", "second"):
        monkeypatch.setenv("AITBUILD_CACHE_DIR", str(tmp_path / name / "cache"))
        libraries.append(build(tmp_path / name, case.make(), case.inputs, case.dims, "gfx908").library.read_bytes())
    assert libraries[0] == libraries[1]


def test_rocm_path_is_followed_and_nvcc_is_not(tmp_path, monkeypatch):
    target, real = resolve_target("gfx90a", Path()).spec, find_hipcc()
    monkeypatch.setenv("HIP_PLATFORM", "nvidia")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    with pytest.raises(aitbuild.Error, match="hipcc was not found"):
        find_toolchain(target)
    for folder in ("bin", "lib"):
        (tmp_path / folder).mkdir()
    (tmp_path / "lib/libamdhip64.so").touch()
    (tmp_path / "bin/hipcc").write_text(f'#!/bin/sh\nunset ROCM_PATH\nexec {real} "$@"\n')
    (tmp_path / "bin/hipcc").chmod(0o755)
    toolchain = find_toolchain(target)
    assert "clang" in toolchain.kernel_command("k.hip")[0] and "--offload-arch=gfx90a" in toolchain.kernel_command(
        "k.hip"
    )
    assert f"-I{tmp_path}/include" in toolchain.gpu_flags and f"-L{tmp_path}/lib" in toolchain.gpu_libraries


def test_the_drivers_files_name_the_gpus(tmp_path):
    for node, version in ((0, 0), (10, 90008), (2, 90010)):  # the first is a CPU
        (tmp_path / str(node)).mkdir()
        (tmp_path / str(node) / "properties").write_text(f"simd_count 4\ngfx_target_version {version}\n")
    assert amd_architectures(tmp_path, tmp_path) == ["gfx90a", "gfx908"]
    assert amd_architectures(tmp_path / "absent", tmp_path) == []


@pytest.mark.thorough
def test_the_program_that_times_kernels_links(tmp_path):
    project = UserProject(tmp_path)
    project.manifest["target"] = "gfx908"
    project.write()
    assert "false sh failed" in answer(tmp_path, "profile", "--via", "false", status=1)["error"]
    assert any(path.is_file() for path in tmp_path.rglob("probe"))
