"""The package, installed away from the checkout."""

import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pytest

from tests.support.building import ROOT
from tests.support.machine import in_thorough_runs
from tests.support.projects import UserProject

pytestmark = pytest.mark.slow
RUN = """
import sys, numpy, aitbuild
assert aitbuild.__file__.startswith(sys.prefix), aitbuild.__file__
numpy.save("result.npy", aitbuild.load("build/net/cpu/lib/libnet.so")(numpy.load("input.npy")))
"""


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, **options)


@pytest.mark.parametrize("origin", ["wheel", *in_thorough_runs("git")])
def test_an_installed_copy_builds_and_runs_a_model(origin, tmp_path):
    source, environment = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__"))
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)  # by way of the source archive
        [requirement] = (tmp_path / "dist").glob("*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for command in (("init",), ("add", "."), (*identity, "commit", "--message=Add everything")):
            run("git", *command, cwd=source)
        requirement = f"git+file://{source}"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(sys.executable, "-m", "pip", "--python", environment, "install", "--no-deps", requirement)
    shutil.rmtree(source)
    # The dependencies are borrowed. A folder named in a .pth file has its own .pth files ignored, so no checkout is.
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    project = UserProject(tmp_path / "project")
    run(environment / "bin/aitbuild", "--no-cache", cwd=project.folder)
    assert (project.work / "targets/cpu/static").resolve() == packages / "aitbuild/_static"
    assert {path.name for path in packages.iterdir() if path.suffix == ""} == {"aitbuild"}
    for name in ("static", "targets"):
        shipped, kept = packages / f"aitbuild/_{name}", ROOT / name
        assert {x.relative_to(shipped) for x in shipped.rglob("*")} == {x.relative_to(kept) for x in kept.rglob("*")}

    def installed_model(x):
        np.save(project.folder / "input.npy", x)
        run(environment / "bin/python", "-c", RUN, cwd=project.folder)
        return np.load(project.folder / "result.npy")

    project.check(installed_model)
