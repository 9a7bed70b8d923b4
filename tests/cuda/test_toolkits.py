"""Older CUDA toolkits. AITBUILD_TEST_OLDEST_CUDA is the folder of the oldest one that aitbuild accepts."""

import json
import os
from dataclasses import replace

import pytest
import torch

import aitbuild
from aitbuild.commands.doctor import examine
from aitbuild.pipeline.settings import Settings
from aitbuild.toolchain.compilers import OLDEST_CUDA, find_nvcc
from aitbuild.toolchain.requirements import machine_requirements
from tests.support.building import ROOT, Function, build, spec
from tests.support.machine import needs_nvcc
from tests.support.tools import disassemble

OLDEST = "{}.{}".format(*OLDEST_CUDA)


@pytest.fixture
def oldest_toolkit(monkeypatch):
    if not (folder := os.environ.get("AITBUILD_TEST_OLDEST_CUDA")):
        pytest.skip(f"AITBUILD_TEST_OLDEST_CUDA does not name the folder of CUDA {OLDEST}")
    monkeypatch.setenv("CUDA_HOME", folder)


def use_nvcc_script(script, folder, monkeypatch):
    (folder / "bin").mkdir()
    (folder / "bin/nvcc").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "bin/nvcc").chmod(0o755)
    monkeypatch.setenv("CUDA_HOME", str(folder))


def why_doctor_cannot_build():
    return {target.name: target.cannot_build for target in examine().targets}


def convolve_and_attend(w, image):
    rows = torch.conv2d(image, w.filters, padding=1).flatten(2).transpose(1, 2) @ w.weight
    return torch.nn.functional.scaled_dot_product_attention(*[rows[:, None]] * 3, is_causal=True).softmax(-1)


@pytest.mark.slow
def test_the_oldest_toolkit_builds_matmuls_convolutions_and_attention(oldest_toolkit, tmp_path):
    module = Function(convolve_and_attend, filters=torch.randn(64, 64, 3, 3) / 24, weight=torch.randn(64, 64) / 8)
    inputs, link = [spec("float32", 1, 64, 16, 16)], ("shared", "static")
    built = build(tmp_path, module, inputs, None, "cuda:sm_80+sm_90", "float16", link)
    functions = disassemble(built.library).split("Function :")
    for kernel, instruction in (("MmaLoop", "HMMA"), ("matmul_wgmma", "HGMMA"), ("matmul_wgmma", "IM2COL")):
        assert any(kernel in code and instruction in code for code in functions), (kernel, instruction)
    assert all(any(f"attention_{unit}_kernel" in code for code in functions) for unit in ("mma", "wgmma"))
    assert json.loads((built.prefix / "share/model/meta.json").read_text())["requires"]["cuda"] == OLDEST


@pytest.mark.slow
def test_the_oldest_toolkit_gives_the_same_library_in_any_folder(oldest_toolkit, tmp_path, monkeypatch):
    libraries = []
    for folder in (tmp_path / "one", tmp_path / "another/deeper"):
        monkeypatch.setenv("AITBUILD_CACHE_DIR", str(folder / "cache"))
        built = build(folder, torch.nn.ReLU(), [spec("float32", 8)], None, "cuda:sm_80", link=("shared", "static"))
        libraries.append([built.library.read_bytes(), built.library.with_suffix(".a").read_bytes()])
    assert libraries[0] == libraries[1]


def test_a_toolkit_that_is_too_old_is_refused(tmp_path, monkeypatch):
    use_nvcc_script("echo 'Cuda compilation tools, release 12.4, V12.4.131'", tmp_path, monkeypatch)
    message = f"is release 12.4, which is too old: install the CUDA toolkit ({OLDEST} or later)"
    with pytest.raises(aitbuild.Error) as refusal:
        aitbuild.build(ROOT / "build.yaml", "cuda:sm_80", build_dir=tmp_path)
    assert message in str(refusal.value) and message in why_doctor_cannot_build()["cuda:sm_90"]


@needs_nvcc
@pytest.mark.slow
def test_doctor_finds_a_compiler_that_cannot_build_a_kernel(tmp_path, monkeypatch):
    script = f'case "$*" in *compute_8*) echo "nvcc fatal : Unknown option"; exit 1;; esac; exec {find_nvcc()} "$@"'
    use_nvcc_script(script, tmp_path, monkeypatch)
    reasons = why_doctor_cannot_build()
    assert "Unknown option" in reasons["cuda:sm_80"] and reasons["cuda:sm_90"] is None


@needs_nvcc
@pytest.mark.parametrize(
    ("target", "release", "driver", "driver_cuda"),
    [
        ("cuda:sm_80", (12, 8), "570.26", "12.8"),
        ("cuda:sm_80+sm_90", (13, 1), "590.44.01", "13.1"),
        ("cuda:sm_90", (12, 8), "525.60.13", "12.0"),
        ("cuda:sm_90", (13, 1), "580.65.06", "13.0"),
        ("cuda:sm_89", (13, 99), None, "13.99"),
    ],
)
def test_ptx_needs_a_driver_as_new_as_its_toolkit(target, release, driver, driver_cuda):
    [part] = Settings(ROOT / "build.yaml", [target], verify=False).job().targets
    needs = machine_requirements(part.target, replace(part.toolchains[0], cuda_release=release))
    assert (needs["driver"], needs["driver_cuda"]) == (driver, driver_cuda)
