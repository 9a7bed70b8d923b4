"""examples/product under each build tool, in a folder with an awkward name."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import yaml

from tests.support.building import ROOT
from tests.support.machine import needs, needs_hipcc

pytestmark = pytest.mark.slow
AWKWARD = "a b,c$d#é"
FOR_CMAKE = AWKWARD.replace("#", "")  # CMake allows none in the path of what a command makes
FOR_NINJA = FOR_CMAKE.replace("$", "")  # CMake 3.25 does not escape it in the path of a depfile
CMAKE = ["cmake", "--build", "build"]


def run(command, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("MAKE", "MFLAGS"))}
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", **variables}
    finished = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


def copy_product(folder):
    return Path(shutil.copytree(ROOT / "examples/product", folder, ignore=shutil.ignore_patterns("build", "__*", ".*")))


def times(folder):
    files = (path for name in ("product", "libnet.*", "main*.o") for path in folder.rglob(name))
    return {path: path.stat().st_mtime_ns for path in files}


@pytest.mark.parametrize(
    ("name", "generator", "command"),
    [
        pytest.param(AWKWARD, None, ["make", "-j2"], id="make"),
        pytest.param(AWKWARD, None, ["scons"], id="scons"),
        pytest.param(FOR_CMAKE, "Unix Makefiles", CMAKE, id="cmake-make", marks=needs("cmake")),
        pytest.param(FOR_NINJA, "Ninja", CMAKE, id="cmake-ninja", marks=needs("cmake", "ninja")),
    ],
)
def test_a_product_follows_its_model_and_otherwise_rests(name, generator, command, tmp_path):
    folder = copy_product(tmp_path / name)
    if generator:
        run(["cmake", "-B", "build", "-G", generator], folder)

    def rebuilt(expected):
        before = times(folder)
        run(command, folder)
        assert run([folder / "build/product"], "/").strip() == expected
        after = times(folder)
        run(command, folder)
        assert times(folder) == after, "the second build did something"
        return {path.name for path in after if after[path] != before.get(path)}

    rebuilt("5.5 0")
    module = folder / "activations.py"
    module.write_text(module.read_text().replace("relu", "abs"))
    assert "product" in rebuilt("5.5 11")
    older = (folder / "net.safetensors").rename(tmp_path / "older")
    weights = {"weight": np.eye(2, dtype=np.float32), "bias": np.ones(2, np.float32)}
    safetensors.numpy.save_file(weights, folder / "net.safetensors")
    assert "product" in rebuilt("2 3")
    module.touch()
    assert rebuilt("2 3") == set()
    older.replace(folder / "net.safetensors")  # a rollback
    assert "product" in rebuilt("5.5 11")


@needs_hipcc
@needs("cmake", "ninja")
def test_a_static_library_gets_what_the_manifests_target_needs(tmp_path):
    folder = copy_product(tmp_path / "product")
    manifest = yaml.safe_load((folder / "build.yaml").read_text()) | {"target": "rocm:gfx908"}
    (folder / "build.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
    for name, pattern, replacement in (
        ("CMakeLists.txt", r"aitbuild_add_model\(.*", "aitbuild_add_model(net build.yaml STATIC)"),
        ("SConstruct", r"AitbuildModel\(.*", 'AitbuildModel("net", "build.yaml", static=True)'),
    ):
        (folder / name).write_text(re.sub(pattern, replacement, (folder / name).read_text()))
    for command in (["scons"], ["cmake", "-B", "other", "-G", "Ninja"], ["cmake", "--build", "other"]):
        run(command, folder)
    for program in ("build/product", "other/product"):
        assert "libamdhip64" in run(["ldd", program], folder) and "libnet" not in run(["ldd", program], folder)


def test_make_shares_its_job_slots_and_runs_nothing_when_only_asked(tmp_path):
    folder, log = copy_product(tmp_path / "product"), tmp_path / "log"
    makefile = (
        (folder / "Makefile")
        .read_text()
        .replace("aitbuild_model,net,build.yaml", "aitbuild_static_model,net,build.yaml,-j8 --no-cache")
    )
    (folder / "Makefile").write_text(makefile)
    (tmp_path / "launcher").write_text(
        f'#!/bin/sh\necho 1 >>{log}\nsleep 1\n"$@"\nstatus=$?\necho -1 >>{log}\nexit $status\n'
    )
    (tmp_path / "launcher").chmod(0o755)
    assert "--prefix" in run(["make", "-n"], folder) and not (folder / "build").exists()

    run(["make", "-j2"], folder, AITBUILD_LAUNCHER=str(tmp_path / "launcher"))
    assert max(np.cumsum(list(map(int, log.read_text().split())))) == 2
    assert run([folder / "build/product"], "/").strip() == "5.5 0"
    run(["make", "-q"], folder)
    (folder / "build/net/lib/libnet.a").unlink()
    assert "--prefix" in run(["make", "-n"], folder)
    run(["make"], folder)
    assert (folder / "build/net/lib/libnet.a").exists()
