"""What needs torchvision. Where that does not import, tests/cpu/test_pipelines.py runs this in another environment."""

import subprocess

import pytest
import torch

from tests.support import products
from tests.support.building import ROOT
from tests.support.machine import GPU_TARGETS, in_thorough_runs, needs_emulator, needs_nvcc

pytest.importorskip("torchvision", reason="torchvision is not installed; see AITBUILD_TEST_VISION_PYTHON")
pytestmark = pytest.mark.slow
EMULATED = pytest.param("emulated:sm_80", marks=[needs_nvcc, needs_emulator])


@pytest.mark.parametrize("target", ["cpu", EMULATED, *GPU_TARGETS])
def test_suppression_and_alignment_equal_torchvisions(target, tmp_path):
    products.check_regions(tmp_path, target)


@pytest.mark.parametrize("target", ["cpu", *GPU_TARGETS])
def test_the_detector_gives_eagers_boxes_from_cxx_too(target, tmp_path):
    module, built = products.check_detector(tmp_path, target)
    image, program, folder = products.photograph(80, 120), tmp_path / "detect", built.library.parent
    (tmp_path / "image.ppm").write_bytes(b"P6\n120 80\n255\n" + image.numpy().tobytes())
    command = ["c++", "-std=c++17", ROOT / "examples/detect/detect.cpp", f"-I{built.prefix}/include", built.library]
    subprocess.run([*command, f"-Wl,-rpath,{folder}", "-o", program], check=True)
    lines = subprocess.check_output([program, tmp_path / "image.ppm"], text=True).splitlines()
    with torch.no_grad():
        found = module(image)
    expected = torch.cat([found["labels"][:, None], found["scores"][:, None], found["boxes"]], 1)
    torch.testing.assert_close(torch.tensor([list(map(float, x.split())) for x in lines]), expected, atol=1e-2, rtol=0)


@pytest.mark.parametrize("target", [*in_thorough_runs("cpu"), *GPU_TARGETS])
def test_detr_with_its_processor(target, tmp_path):
    products.check_detr(tmp_path, target)
