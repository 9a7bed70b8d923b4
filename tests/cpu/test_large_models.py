"""What keeps a large model light: few copies, little memory, and a small reference."""

import os
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import yaml
from torch import nn

import aitbuild
from aitbuild.frontend.reference import eager
from aitbuild.frontend.reference.widening import WidenedOnUse
from aitbuild.ir import halves, interpreter, packing
from aitbuild.measure.verify import compare_with_reference
from tests.support import commands
from tests.support.building import Function, build, spec
from tests.support.cases import CASES

MODEL = """\
import torch
from torch import nn

def make(layers):
    return nn.Sequential(*(nn.Linear(4096, 4096, bias=False, dtype=torch.bfloat16) for _ in range(layers)))
"""
# Runs a command, and prints the most memory that any one of its processes had.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
)


def bytes_in(*folders):
    return sum({x.stat().st_ino: x.stat().st_size for top in folders for x in top.rglob("*") if x.is_file()}.values())


@pytest.mark.slow
def test_copies_on_disk_and_memory(tmp_path):
    def peak_memory(layers, *options):
        weights = {f"{number}.weight": torch.randn(4096, 4096).div(64).bfloat16() for number in range(layers)}
        safetensors.torch.save_file(weights, tmp_path / "net.safetensors")
        command = [sys.executable, "-m", "aitbuild", "--set", f"model.args.layers={layers}", *options]
        return int(subprocess.check_output([sys.executable, "-c", MEASURE, *command], cwd=tmp_path))

    model = {"source": "model.py:make", "weights": "net.safetensors", "args": {"layers": 16}}
    manifest = {"name": "net", "model": model, "inputs": {"x": spec("bfloat16", 1, 4096)}, "target": "cpu"}
    (tmp_path / "build.yaml").write_text(yaml.safe_dump(manifest))
    (tmp_path / "model.py").write_text(MODEL)
    small, large = (peak_memory(layers, "--set", "options.weights=external") for layers in (9, 16))
    size = (tmp_path / "net.safetensors").stat().st_size
    assert large - small < 1.25 * size * 7 / 16
    assert 2 <= bytes_in(tmp_path / "build") / size < 2.1

    commands.run(tmp_path)
    assert bytes_in(tmp_path / "build") / size < 3.1
    assert commands.answer(tmp_path)["steps"] == []

    commands.run(tmp_path, "--prefix", "other")
    first, second = (tmp_path / prefix / "lib/libnet.so" for prefix in ("build/net/cpu", "other"))
    assert not os.path.samefile(first, second)
    commands.run(tmp_path, "clean")
    assert aitbuild.load(second)(torch.ones(1, 4096, dtype=torch.bfloat16)).abs().sum() > 0


@pytest.fixture
def everything_is_large(monkeypatch):
    monkeypatch.setattr(eager, "_MOST_BYTES_WIDENED_AT_ONCE", 0)
    monkeypatch.setattr(eager, "_LEAST_WIDENED_ON_USE", 2)
    monkeypatch.setattr("aitbuild.frontend.reference.widening._PART_ELEMENTS", 300)
    monkeypatch.setattr(interpreter, "_LEAST_NARROW", 2)
    monkeypatch.setattr(halves, "_PART_ELEMENTS", 100)
    monkeypatch.setattr(halves, "_MOST_WIDENED_AT_ONCE", 0)
    monkeypatch.setattr(halves, "_LEAST_COLUMNS", 3)
    monkeypatch.setattr(packing, "_BLOCK_ELEMENTS", 100)


@pytest.mark.parametrize(("name", "dtype"), [("transformer", "bfloat16"), ("convolutions", "float16")])
def test_work_in_parts_gives_the_same_library_and_references(name, dtype, tmp_path, request):
    def built_in(folder):
        torch.manual_seed(0)
        case = CASES[name]
        model = case.make().to(getattr(torch, dtype))
        inputs = [x | {"dtype": dtype} if x["dtype"] == "float32" else x for x in case.inputs]
        built = build(tmp_path / folder, model, inputs, case.dims, verifies=True, as_one_file=True)
        [reference] = (tmp_path / folder).rglob("export/reference.safetensors")
        return model, built.library.read_bytes(), safetensors.torch.load_file(reference)

    _, library, reference = built_in("whole")
    request.getfixturevalue("everything_is_large")
    model, other_library, other_reference = built_in("parts")
    assert other_library == library and all(isinstance(x, WidenedOnUse) for x in model.parameters() if x.numel() > 1)
    torch.testing.assert_close(other_reference, reference, rtol=1e-4, atol=1e-4)


def test_a_large_model_that_casts_to_its_half_type_itself(everything_is_large, tmp_path):
    class Casting(nn.Linear):
        def forward(self, x):
            return super().forward(x.bfloat16())

    built = build(tmp_path, Casting(16, 8, dtype=torch.bfloat16), [spec("float32", 3, 16)], verifies=True)
    assert {row.verdict for row in built.verification} == {"ok"}


@pytest.mark.slow
def test_a_small_library_for_large_images_keeps_a_small_reference(tmp_path):
    def build_filter(folder, gain):
        module = Function(lambda w, x: (x * w.gain, x.sum(1) > 0), gain=torch.tensor([1, 2, gain]).view(3, 1, 1))
        return build(tmp_path / folder, module, [spec("float32", 1, 3, 720, 1280)], verifies=True)

    built, other = build_filter("right", 3.0), build_filter("other", 3.1)
    reference = built.prefix / "share/model/reference.safetensors"
    assert reference.stat().st_size < 300_000
    lines = subprocess.check_output([built.runner, "check"], text=True).splitlines()
    assert [line.endswith(": ok") for line in lines[:2]] == [True, True] and "[1, 3, 720, 1280]" in lines[0]
    assert "MISMATCH" in subprocess.run([other.runner, "check", reference], capture_output=True, text=True).stdout

    assert [x.verdict for x in compare_with_reference(built.load(), reference, None)] == ["ok", "ok"]
    assert [x.verdict for x in compare_with_reference(other.load(), reference, None)] == ["mismatch", "ok"]
