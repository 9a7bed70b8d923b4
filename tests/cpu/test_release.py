"""What users made with release 0.1.0 still opens."""

import shutil

import pytest

import aitbuild
from tests.support.projects import UserProject
from tests.support.release import unpack_release

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """A project that the release has tuned and built, for a copy of one of its own target files."""
    folder = tmp_path_factory.mktemp("released")
    project = UserProject(folder / "project")
    project.environment = unpack_release(folder / "release")
    shutil.copy(folder / "release/targets/cpu-x86-64-v2.yaml", project.folder / "cpu.yaml")
    project.edit(manifest=project.manifest | {"target": "cpu.yaml", "options": {"weights": "external"}})
    project.run("tune")
    project.environment = {}
    return project


def test_its_library_and_its_runner(released):
    released.check(aitbuild.load(released.library))
    with aitbuild.connect([released.library.parents[1] / "bin/net-run"]) as model:
        released.check(model)
    assert " ok" in released.run("verify")[0]


def test_its_library_has_one_function_and_further_sessions(released):
    with aitbuild.connect([released.library.parents[1] / "bin/net-run"]) as remote:
        for model in (aitbuild.load(released.library), remote):
            assert list(model.functions) == ["forward"]
            released.check(model.new_session().functions["forward"])
            with pytest.raises(aitbuild.Error, match="built before a state could be copied or saved"):
                model.copy_state(model)


def test_its_manifest_target_file_and_lock(released, tmp_path):
    [lock] = released.folder.glob("*.lock*")
    before = lock.read_bytes()
    released.build("--locked", "--build-dir", tmp_path)
    released.check(aitbuild.load(tmp_path / "net/cpu/lib/libnet.so"))
    assert lock.read_bytes() == before and b"matmul" in before
