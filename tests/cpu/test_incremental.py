"""For each kind of change: what is rebuilt, and that the result is right."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
import torch

import aitbuild
from aitbuild.manifest.target import builtin_targets
from tests.support.building import ROOT
from tests.support.projects import UserProject, compiled, kernels, kinds, reasons

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    project = UserProject(tmp_path / "project")
    project.build()
    return project


def test_nothing_a_touch_and_a_comment(project):
    built = project.library.stat().st_mtime_ns
    for path in project.folder.rglob("*"):
        if path != project.library and not path.is_symlink():
            path.touch()
    project.environment["PYTHONPROFILEIMPORTTIME"] = "1"
    result, imports = project.run("--json")
    assert json.loads(result)["steps"] == [] and "aitbuild.pipeline" in imports and "torch" not in imports

    project.edit(comment="# This moves every line.\n")
    steps = project.build()
    assert kinds(steps) == {"export"} and reasons(steps, "export") == ["model.py changed"]
    assert project.library.stat().st_mtime_ns == built
    project.check()


def test_new_weights_rebuild_only_the_weights_object(project):
    def objects():
        return {path.name: path.stat().st_mtime_ns for path in project.work.rglob("*.o")}

    for change in ({"seed": 1}, {"seed": 2, "keep_mtime": True}, {"variance": 0.3, "keep_mtime": True}):
        before = objects()
        project.edit(**change)
        steps = project.build()
        assert kinds(steps) == {"load", "check", "pack", "link", "verify"}
        assert reasons(steps, "load") == ["net.safetensors changed"]
        assert {name for name, time in objects().items() if before[name] != time} == {"weights.o"}
        project.check()

    project.edit(outer="sign")  # what the last trace read still counts
    assert "export" in kinds(project.build())
    project.check()


@pytest.mark.parametrize(
    "reading",
    [
        "self.register_load_state_dict_post_hook(lambda m, _: setattr(m, 'scale', float(m.norm.running_var[0])))",
        "import safetensors.numpy as s; global SCALE;"
        "SCALE = float(s.load_file('net.safetensors')['norm.running_var'][0])",
    ],
    ids=["hook", "global"],
)
def test_a_checkpoint_that_sets_more_than_weights_is_traced_again(tmp_path, reading):
    project = UserProject(tmp_path)
    project.adapt = lambda text: text.replace("\n\n    def forward", f"\n        {reading}\n\n    def forward").replace(
        "* self.scale", "* globals().get('SCALE', self.scale)"
    )
    for variance in (2, 3):
        project.edit(variance=variance, scale=2)
        assert "export" in kinds(project.build())
        project.scale = variance
        project.check()


def test_a_checkpoint_whose_size_the_model_uses_is_traced_again(tmp_path):
    project = UserProject(tmp_path)
    project.edit(comment="import os\nSIZE = os.path.getsize('net.safetensors')\n")
    project.build()
    project.edit(seed=1)
    assert "export" in kinds(project.build())


def test_an_activation_rebuilds_its_kernel_and_the_host_file(project):
    for change, file, layers in (
        ({"outer": "ceil"}, "model.py", {"norm"}),
        ({"inner": "tanh"}, "blocks.py", {"layers.0.linear", "layers.1.linear"}),
    ):
        project.edit(keep_mtime=True, **change)
        steps = project.build()
        [kernel] = kernels(steps)
        assert kinds(steps) == {"export", "plan", "check", "compile", "link", "verify"}
        assert compiled(steps) == {kernel["subject"], "host.cpp"} and layers <= set(kernel["layers"])
        assert reasons(steps, "export") == [f"{file} changed"]
        project.check()


def test_what_the_model_reads(project):
    project.edit(scale=3, keep_mtime=True)
    steps = project.build()
    assert reasons(steps, "export") == ["settings.json changed"] and len(kernels(steps)) == 1
    project.check()

    extras = "int(os.environ.get('EXTRA', 0)) + os.path.exists('flag') + len(os.listdir('parts'))"
    project.adapt = lambda text: "import os\n" + text.replace('["scale"]', f'["scale"] + {extras}')
    project.manifest["model"]["depends"] = ["native.bin"]
    (project.folder / "parts").mkdir()
    (project.folder / "native.bin").write_text("a")
    project.write()
    project.build()
    for change, growth, reason in (
        (lambda: project.environment.update(EXTRA="1"), 1, "the environment variable EXTRA changed"),
        ((project.folder / "flag").touch, 1, "flag appeared or went away"),
        ((project.folder / "parts/one").touch, 1, "the files in parts changed"),
        (lambda: (project.folder / "native.bin").write_text("b"), 0, "native.bin changed"),
    ):
        change()
        assert reasons(project.build(), "export") == [reason]
        project.scale += growth
        project.check()

    (project.folder / "sympy.py").touch()  # it would now be imported in place of the package
    assert reasons(project.build("--dry-run"), "export") == ["sympy.py appeared or went away"]


@pytest.mark.parametrize(
    ("assignment", "kind"),
    [
        ("model.source=blocks.py:Block", "export"),
        ("model.args.layers=3", "export"),
        ("model.weights=null", "export"),
        ("model.depends=[build.yaml]", "export"),
        ("inputs.x.dtype=float16", "export"),
        ("inputs.x.shape=[n, 9]", "export"),
        ("inputs.x.values=[0, 1]", "export"),
        ("dims.n.min=2", "export"),
        ("dims.n.max=17", "export"),
        ("dims.n.multiple_of=2", "export"),
        ("outputs=[output]", "export"),
        ("verify.inputs=[net.safetensors]", "export"),
        ("dims.n.typical=[4]", "export"),
        ("options.precision=float16", "plan"),
        ("verify.tolerance=0.5", "check"),
    ],
)
def test_each_manifest_key_reaches_the_first_step_that_uses_it(unchanging_project, assignment, kind):
    first, *_ = unchanging_project.build("--dry-run", "--set", assignment)
    assert (first["kind"], first["reasons"]) == (kind, [f"the manifest's {assignment.split('=')[0]} changed"])


@pytest.fixture(scope="module")
def unchanging_project(tmp_path_factory):
    project = UserProject(tmp_path_factory.mktemp("unchanging"))
    project.build()
    return project


def test_manifest_keys_take_effect(project):
    static = project.library.with_suffix(".a")
    steps = project.build("--set", "options.link=[shared, static]")
    assert kinds(steps) == {"link", "verify"} and [x["subject"] for x in steps if x["kind"] == "link"] == [static.name]
    assert static.exists() and kinds(project.build()) == {"verify"} and not static.exists()
    assert kinds(project.build("--set", "verify.tolerance=0.5")) == {"check", "verify"}

    assert "export" not in kinds(project.build("--set", "options.precision=float16"))
    assert aitbuild.load(project.library).metadata["precision"] == "float16"
    project.check(tolerance=1e-2)

    project.build()
    steps = project.build("--set", "dims.n.max=99")
    assert compiled(steps) == {"host.cpp"} and aitbuild.load(project.library)(torch.ones(99, 8)).shape == (99, 8)

    project.build("--set", "name=other")
    project.check(aitbuild.load(project.folder / "build/other/cpu/lib/libother.so"))


def test_a_target_file_and_the_compiler(project):
    target, compiler = project.folder / "cpu.yaml", project.folder / "wrapper"
    target.write_text(builtin_targets()["cpu:x86-64-v2"].read_text())
    project.build("-t", target)
    target.write_text(target.read_text().replace("tile_vectors: 2", "tile_vectors: 4"))
    steps = project.build("-t", target)
    assert reasons(steps, "plan") == ["the target changed"] and "export" not in kinds(steps)
    assert {"matmul.cpp", "attention.cpp"} <= compiled(steps) and "api.cpp" not in compiled(steps)
    project.check()

    # The wrapper stays the same, and what it runs does not.
    compiler.write_text(f'#!/bin/sh\nexec c++ $(cat "{project.folder}/flags") "$@"\n')
    compiler.chmod(0o755)
    project.environment["CXX"] = str(compiler)
    for flags in ("-DFIRST", "-DSECOND"):
        (project.folder / "flags").write_text(flags)
        steps = project.build("-t", target)
    assert (
        len(compiled(steps, cached=False)) == len(list(project.work.rglob("*.o"))) - 2
    )  # the weights, and their frame
    assert reasons(steps, "compile") == reasons(steps, "embed") == ["the C++ compiler changed"]
    project.check()


def test_a_header_and_the_versions_of_aitbuild_and_torch(tmp_path):
    """In an environment with its own copy of aitbuild, and of torch's version file."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [packages] = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copytree(ROOT / "aitbuild", packages / "aitbuild")
    for name in ("static", "targets", "site_scons"):
        shutil.copytree(ROOT / name, packages / f"aitbuild/_{name}")
    (packages / "torch").mkdir()
    for path in Path(torch.__file__).parent.iterdir():
        if path.name != "__pycache__":
            (shutil.copy if path.name == "version.py" else os.symlink)(path, packages / "torch" / path.name)
    project = UserProject(tmp_path / "project", python=tmp_path / "venv/bin/python")
    project.build()

    project.environment["OLDPWD"] = "/elsewhere"  # borrowed packages read the whole environment, and list folders
    (project.folder / "notes.txt").touch()
    assert project.build() == []

    def after_edit(file, old, new):
        (packages / file).write_text((packages / file).read_text().replace(old, new, 1))
        return project.build()

    steps = after_edit("aitbuild/_static/cpu/panels.h", "kStepsPerPrefetch = 4", "kStepsPerPrefetch = 2")
    assert compiled(steps) == {"panels.cpp", "matmul.cpp", "attention.cpp"} and kinds(steps) == {
        "compile",
        "link",
        "verify",
    }
    assert reasons(steps, "compile") == ["static/cpu/panels.h changed"]

    steps = after_edit("aitbuild/_static/cpu/vector_math.h", "#pragma once", "#pragma once\n")
    assert len(kernels(steps)) == 3 and "api.cpp" not in compiled(steps)

    assert after_edit("aitbuild/cli/arguments.py", "import ", "import  ") == []
    assert kinds(after_edit("aitbuild/frontend/export.py", "import ", "import  ")) == {"export"}

    steps = after_edit("aitbuild/__init__.py", f'"{aitbuild.__version__}"', '"99.0.0"')
    assert {"export", "plan", "pack"} <= kinds(steps) and reasons(steps, "plan") == ["aitbuild changed"]
    assert compiled(steps) == {"host.cpp"}  # which has the version

    steps = after_edit("torch/version.py", torch.__version__, f"{torch.__version__}.1")
    assert kinds(steps) == {"export"} and reasons(steps, "export") == ["the package torch changed"]
    project.check()


def test_48_equal_layers_need_no_new_kernel(project):
    project.manifest["model"]["args"]["layers"] = 48
    project.write()
    assert compiled(project.build("--no-cache")) == {"host.cpp"}
    project.check()


def test_a_fresh_clone_with_a_warm_cache_compiles_nothing(project, tmp_path):
    clone = UserProject(tmp_path / "somewhere/else")
    steps = clone.build()
    assert len(compiled(steps)) == 11 and not compiled(steps, cached=False)
    assert clone.library.read_bytes() == project.library.read_bytes()


def test_a_copy_with_its_build_folder_follows_its_own_files(project, tmp_path):
    copy = UserProject(shutil.copytree(project.folder, tmp_path / "copy", symlinks=True))
    copy.edit(outer="sign")
    copy.build()
    copy.check()


def test_any_deleted_or_overwritten_file_is_restored(project):
    good = project.files()
    exported = [path for path in good if "export" in path.parts]  # all together, since restoring them is slow
    for damage in (Path.unlink, lambda path: path.write_bytes(bytes(path.stat().st_size))):
        others = [path for path in good if path not in exported]
        for group in (exported, *(others[start::4] for start in range(4))):
            for path in group:
                damage(project.folder / path)
            steps = project.build()
            assert project.files() == good and ("export" in kinds(steps)) == (group is exported)

    project.library.unlink()
    assert [(x["kind"], x["reasons"]) for x in project.build()] == [("publish", ["libnet.so was deleted"])]
    for path in [*project.work.glob("receipts/cpu/*"), project.work / "digests.json"]:
        path.write_text("[1")
    project.build()
    assert project.files() == good
    project.check()
