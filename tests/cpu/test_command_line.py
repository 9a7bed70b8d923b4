import json
import os
import pty
import re
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
import yaml
from torch import nn

import aitbuild
from tests.support.projects import UserProject

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    return UserProject(tmp_path / "a b,c$d#é")


def test_a_log_has_plain_lines_and_the_table_of_errors(project):
    project.environment["SCONSFLAGS"] = "--dry-run"  # meant for the user's own SCons
    log, _ = project.run()
    assert {"export", "plan", "compile", "pack", "embed", "link", "verify"} <= set(re.findall(r"^\w+", log, re.M))
    assert re.findall(r"^(\S+) +output +\d\.\de[-+]\d\d +1\.0e-04 +ok$", log, re.M) == [
        "1x8",
        "3x8",
        "3x8",
        "16x8",
        "8x8",
    ]
    assert "\x1b" not in log and log.endswith("built: build/net/cpu/lib/libnet.so\n")
    assert json.loads((project.library.parents[1] / "share/net/meta.json").read_text())["format"] == 1
    project.check()

    project.manifest["dims"]["n"]["typical"] = [7]
    project.write()
    rows = json.loads(project.run("verify", "--full", "--json")[0])["verification"]["cpu"]
    assert [row["inputs"] for row in rows] == ["1x8", "3x8", "3x8", "7x8", "16x8"]

    project.run("clean")
    assert [path for path in (project.folder / "build").rglob("*") if path.is_file() and path.suffix != ".lock"] == []


def test_a_terminal_has_a_progress_bar(project):
    ours, theirs = pty.openpty()
    project.environment["TERM"] = "xterm"
    process = project.start(stdout=theirs)
    os.close(theirs)
    shown = b""
    with pytest.raises(OSError, match="Input/output error"):  # which is how a terminal ends
        while True:
            shown += os.read(ours, 4096)
    assert process.wait() == 0 and "━" in shown.decode() and b"export net" in shown and b"built: " in shown


def test_a_mismatch_fails_the_build_and_keeps_the_last_good_library(project):
    project.run()
    good = project.library.read_bytes()
    source = project.folder / "model.py"
    source.write_text(source.read_text().replace("* self.scale", "* (4 if torch.compiler.is_compiling() else 5)"))
    project.manifest["dims"]["n"]["min"] = 2  # at a size of 1 the export itself would see the difference
    (project.folder / "build.yaml").write_text(yaml.safe_dump(project.manifest))
    _, error = project.run(status=1)
    assert re.search(r"^2x8 +output +2\.0e-01 +1\.0e-04 +MISMATCH", error, re.M) and "3x8" in error
    assert project.library.read_bytes() == good
    project.run(status=1)

    assert "warning: the graph that was traced does not match" in project.run("--no-verify")[0]
    assert "MISMATCH" in project.run("verify", status=1)[1]


def test_bad_usage_has_status_two(project):
    assert project.run("--set", "name=a-b", status=2)[1].startswith("aitbuild: --set name: name: 'a-b' is not a C")
    assert "cannot read the file" in project.run("absent.yaml", status=2)[1]
    assert "unknown target 'gpu'" in project.run("-t", "gpu", status=2)[1]
    (project.folder / "build.yaml").write_text("name: net\nmodle: {}\n")
    assert project.run(status=2)[1].startswith("build.yaml:2:1: modle: unknown key; did you mean 'model'?")


def test_a_checkpoint_that_does_not_fit_is_refused(project):
    weights = project.weights() | {"extra": np.zeros(1), "norm.bias": np.zeros(9)}
    del weights["layers.1.linear.weight"]
    safetensors.numpy.save_file(weights, project.folder / "net.safetensors")
    _, error = project.run(status=2)
    assert "layers.1.linear.weight is missing" in error and "extra is not in the model" in error
    assert "norm.bias has shape [9], and the model's has [8]" in error


@pytest.mark.parametrize("form", ["pickle", "shards"])
def test_other_checkpoint_forms_and_the_users_own_samples(project, form):
    state = {name: torch.from_numpy(array) for name, array in project.weights().items()}
    torch.save(state, project.folder / "net.pt")
    shards = {name: f"part{number % 2}.safetensors" for number, name in enumerate(state)}
    for shard in set(shards.values()):
        safetensors.torch.save_file({k: v for k, v in state.items() if shards[k] == shard}, project.folder / shard)
    (project.folder / "net.index.json").write_text(json.dumps({"weight_map": shards}))
    safetensors.torch.save_file({"x": torch.ones(11, 8)}, project.folder / "sample.safetensors")
    weights = {"pickle": "net.pt", "shards": "net.index.json"}[form]
    [artifact] = aitbuild.build(
        project.folder / "build.yaml", overrides=[f"model.weights={weights}", "verify.inputs=sample.safetensors"]
    )
    assert [row.inputs for row in artifact.verification] == ["11x8"]
    project.check(aitbuild.load(artifact.library))


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 3)

    def forward(self, x, factor, *, shift):
        return {"scores": self.linear(x) * factor + shift}


def test_an_exported_program_declares_its_own_inputs(tmp_path):
    model, rows = Scorer(), torch.export.Dim("rows", max=40)
    shapes = {"x": {0: rows}, "factor": None, "shift": {0: rows}}
    program = torch.export.export(model, (torch.ones(5, 4), 2), {"shift": torch.ones(5, 1)}, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    (tmp_path / "build.yaml").write_text("name: scorer\nmodel: {exported: model.pt2}\ntarget: cpu\n")
    loaded = aitbuild.load(aitbuild.build(tmp_path / "build.yaml")[0].library)
    x, shift = torch.randn(40, 4), torch.randn(40, 1)
    torch.testing.assert_close(loaded(x, shift=shift), model(x, 2, shift=shift))
    with pytest.raises(aitbuild.Error, match="built for 1 to 40"):
        loaded(torch.ones(41, 4), torch.ones(41, 1))

    program = torch.export.export(model, (torch.ones(5, 4), 3), {"shift": torch.ones(5, 1)}, dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "model.pt2")
    rebuilt = aitbuild.load(aitbuild.build(tmp_path / "build.yaml")[0].library)
    torch.testing.assert_close(rebuilt(x, shift), model(x, 3, shift=shift))


def test_a_module_on_a_relative_python_path_and_a_folder_of_weights(project):
    for name in ("lib/blocks.py", "weights/net.safetensors"):
        (project.folder / name).parent.mkdir()
        (project.folder / Path(name).name).rename(project.folder / name)
    project.environment["PYTHONPATH"] = "lib"
    project.run("--set", "model.weights=weights")
    project.check()
    (project.folder / "weights/other.safetensors").touch()
    assert "other.safetensors" in project.run("--set", "model.weights=weights", status=2)[1]


def test_a_missing_or_failing_compiler_is_a_clear_error(project):
    project.environment = {"CXX": "no-such-compiler"}
    assert "'no-such-compiler' was not found: install g++" in project.run(status=1)[1]
    project.environment = {"CUDA_HOME": str(project.folder)}
    assert "nvcc was not found: install the CUDA toolkit" in project.run("-t", "cuda:sm_80", status=1)[1]
    project.environment = {"CXX": "c++ -Dx0=@"}
    _, error = project.run(status=1)
    kept = re.search(r"The source is kept at (.*)\nThe kernel is for: .*(norm|linear|forward)", error)[1]
    assert "x0" in Path(kept).read_text()
