"""A prefix away from its build: other build tools, users, CPUs and weights."""

import json
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch

import aitbuild
from aitbuild.cli.main import main
from tests.support.building import ROOT, build
from tests.support.cases import CASES, check_case
from tests.support.lookup import TABLE, build_lookup, run_silently, some_inputs, sums
from tests.support.machine import CLANG, in_thorough_runs, needs, needs_clang
from tests.support.projects import UserProject, kinds

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine is not x86-64")


@pytest.fixture(scope="module")
def prefix():
    """A copy that anyone may read and no one may write, whose build is gone."""
    with tempfile.TemporaryDirectory() as name:
        built = build_lookup(Path(name, "project"), "cpu", link=("shared", "static"), options={"weights": "external"})
        copy = Path(shutil.copytree(built.prefix, Path(name, "copied")))
        shutil.rmtree(Path(name, "project"))
        subprocess.run(["chmod", "-R", "a+rX,a-w", name], check=True)
        yield copy
        subprocess.run(["chmod", "-R", "u+w", name], check=True)


def output_of(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def test_a_copied_prefix_checks_itself_with_no_environment_as_another_user(prefix):
    nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}
    lines = output_of(prefix / "bin/model-run", "check", env={}, cwd="/", **nobody).splitlines()
    assert len(lines) == 24 and all(line.endswith("tolerance 1.0e-04: ok") or "calls" in line for line in lines)
    if not nobody:
        pytest.skip("it ran, but only root can run it as another user")


def test_the_metadata_says_what_the_library_needs(prefix):
    needed = json.loads((prefix / "share/model/meta.json").read_text())["requires"]
    versions = [
        x.strip("()")[6:] for x in output_of("objdump", "-T", prefix / "lib/libmodel.so").split() if "GLIBC_" in x
    ]
    assert needed["glibc"] == max(versions, key=lambda text: list(map(int, text.split("."))))
    assert needed["machine"] == platform.machine() and "cpu_features" in needed


@needs("cmake", "pkg-config")
def test_find_package_and_pkg_config(prefix, tmp_path):
    source = ROOT / "tests/programs/abi_1/client.c"
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.13)
        project(client C)
        find_package(model REQUIRED)
        foreach(kind model static)
          add_executable(${{kind}} {source})
          target_link_libraries(${{kind}} model::${{kind}})
        endforeach()""")
    output_of("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    output_of("cmake", "--build", "build", cwd=tmp_path)
    flags = output_of(
        "pkg-config", "--cflags", "--libs", "model", env=os.environ | {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}
    )
    output_of("cc", source, *flags.split(), f"-Wl,-rpath,{prefix}/lib", "-o", tmp_path / "build/configured")
    shutil.copy(prefix / "lib/model.weights", tmp_path / "build")  # beside the program that has the static library
    for name in ("model", "static", "configured"):
        run_silently(tmp_path / "build" / name)


def test_a_process_moves_to_new_weights_while_an_old_session_goes_on(tmp_path):
    external, inputs = {"options": {"weights": "external"}}, some_inputs(7)
    built = build_lookup(tmp_path, "cpu", **external)
    old, library = built.load(), built.library.read_bytes()
    build_lookup(tmp_path, "cpu", table=TABLE + 1, **external)
    assert built.library.read_bytes() == library
    assert torch.equal(built.load()(*inputs)["sums"], sums(*inputs, TABLE + 1))
    old.reset()
    assert torch.equal(old(*inputs)["sums"], sums(*inputs))


def test_a_weights_file_that_is_damaged_or_for_another_library_is_refused(prefix, tmp_path):
    good = (prefix / "lib/model.weights").read_bytes()
    other = build_lookup(tmp_path, "cpu", "float16", options={"weights": "external"}).prefix / "lib/model.weights"
    files = {
        "is not a weights file": b"",
        "is cut short": good[:-1],
        "checksum does not match": good[:-300] + bytes([good[-300] ^ 1]) + good[-299:],
        "has format 2": good[:8] + b"\2" + good[9:],
        "packed for another model": other.read_bytes(),
    }
    for message, content in files.items():
        (tmp_path / "weights").write_bytes(content)
        with pytest.raises(aitbuild.Error, match=message):
            aitbuild.load(prefix / "lib/libmodel.so", weights=tmp_path / "weights")
    with pytest.raises(aitbuild.Error, match=f"cannot read {tmp_path}/model.weights: No such file"):
        aitbuild.load(shutil.copy(prefix / "lib/libmodel.so", tmp_path))


@pytest.mark.slow
def test_new_external_weights_link_nothing(tmp_path):
    project = UserProject(tmp_path)
    project.edit(manifest=project.manifest | {"options": {"weights": "external"}})
    project.build()
    project.edit(seed=1)
    assert kinds(project.build()) == {"load", "check", "pack", "verify"}
    project.check()


@on_x86
@needs("qemu-x86_64")
@pytest.mark.slow
def test_one_library_has_several_levels_and_one_set_of_weights(tmp_path):
    torch.manual_seed(0)
    case = CASES["transformer"]
    built = build(tmp_path, case.make(), case.inputs, case.dims, "cpu:x86-64-v3+v2+v4")
    assert built.prefix.name == "cpu-x86-64-v2+v3+v4"
    assert built.library.stat().st_size < built.plan.metadata["weight_bytes"] + (1 << 20)
    for cpu, level in (("Nehalem", "v2"), ("Haswell", "v3")):
        command = ("qemu-x86_64", "-cpu", cpu, built.runner)
        assert "MISMATCH" not in output_of(*command, "check")
        assert f"on cpu:x86-64-{level}," in output_of(*command, "bench", "--calls", 1)
    with pytest.raises(aitbuild.Error, match="this CPU lacks ssse3"):
        aitbuild.connect(["qemu-x86_64", "-cpu", "qemu64", built.runner])


@on_x86
@pytest.mark.slow
def test_a_narrow_level_is_right_with_a_wide_levels_weights(tmp_path):
    target = (ROOT / "targets/cpu-x86-64-v2.yaml").read_text() + "least_panel_width: 64\n"
    (tmp_path / "narrow.yaml").write_text(target)
    check_case("convolutions", tmp_path, tmp_path / "narrow.yaml", None)


@needs_clang
@pytest.mark.slow
@pytest.mark.parametrize("name", ["attention_head_sizes", *in_thorough_runs("unusual_convolutions")])
def test_clang_builds_kernels_that_take_unaligned_tensors(name, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", CLANG)
    check_case(name, tmp_path, "cpu", None)


@pytest.mark.parametrize(
    ("target", "message"),
    [("cpu:x86-64-v2+v9", "'v9' in .* is no built-in target"), ("sm_80+gfx908", "cannot hold both")],
)
def test_targets_that_cannot_be_joined(target, message):
    with pytest.raises(aitbuild.UsageError, match=message):
        aitbuild.build(ROOT / "build.yaml", target)


@on_x86
@needs("aarch64-linux-gnu-g++", "qemu-aarch64")
@pytest.mark.slow
def test_aarch64_is_built_here_and_verified_elsewhere(tmp_path, capsys):
    options = [
        str(ROOT / "build.yaml"),
        "-t",
        "cpu:aarch64",
        "--build-dir",
        str(tmp_path),
        "--set",
        "options.sysroot=/",
    ]
    assert main(options) == 0 and main(["verify", *options]) == 1
    assert "--via reaches another machine" in capsys.readouterr().err
    assert main(["verify", *options, "--via", "qemu-aarch64 -L /usr/aarch64-linux-gnu"]) == 0
    assert capsys.readouterr().out.count(" ok") == 8
    assert "--sysroot=/" in next(tmp_path.rglob("compile_commands.json")).read_text()
