import subprocess
import sys

import pytest

import aitbuild
from tests.support.building import ROOT
from tests.support.generating import check_generation, small_checkpoint


@pytest.mark.slow
def test_a_small_decoder_generates_what_transformers_does(tmp_path):
    check_generation(small_checkpoint(tmp_path), tmp_path, "cpu")


@pytest.mark.pretrained
def test_smollm2_generates_what_transformers_does(tmp_path):
    check_generation("HuggingFaceTB/SmolLM2-135M", tmp_path, "cpu")


@pytest.mark.pretrained
def test_resnet_sees_a_cat(tmp_path):
    folder = ROOT / "examples/classify"
    [artifact] = aitbuild.build(folder / "build.yaml", "cpu", build_dir=tmp_path)
    command = [sys.executable, folder / "classify.py", artifact.library, folder / "cat.jpg"]
    printed = subprocess.check_output(command, text=True)
    print(printed)
    assert all("cat" in line for line in printed.splitlines()[:3])
