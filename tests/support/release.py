"""Release 0.1.0, whose files and libraries every later one must open."""

import subprocess

import pytest

from tests.support.building import ROOT

COMMIT = "aa79504"


def unpack_release(folder):
    """Returns the environment in which `python -m aitbuild` is that release."""
    archive = subprocess.run(["git", "archive", COMMIT], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout does not have the released commit")
    folder.mkdir()
    subprocess.run(["tar", "-xC", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder)}
