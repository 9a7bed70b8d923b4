"""A build replaces, and `clean` removes, only what a build published."""

import shutil

import pytest

import aitbuild
from tests.support.projects import UserProject
from tests.support.release import unpack_release

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    return UserProject(tmp_path / "project")


def write(project, *names):
    for name in names:
        (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (project.folder / name).write_text(f"the user's {name}")


def require_kept(project, *names):
    assert [(project.folder / name).read_text() for name in names] == [f"the user's {name}" for name in names]


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize(
    "options", [("-t", "cpu", "--build-dir", "."), ("--build-dir", "."), ("--prefix", ".")], ids=" ".join
)
def test_clean_with_nothing_built_removes_nothing(project, options):
    write(
        project, "net/cpu/kernel.cpp", "net/cpu/include/net.h", "lib/libnet.a", "include/net.h", "share/net/meta.json"
    )
    before = set(project.folder.rglob("*"))
    assert project.run("clean", *options)[0] == "nothing to remove\n"
    assert set(project.folder.rglob("*")) == before


def test_clean_leaves_the_users_files_in_a_prefix(project):
    own = ("build/net/cpu/notes.txt", "build/net/cpu/lib/libnet.a", "build/net/other/x")
    for options in (("-t", "cpu"), ()):
        write(project, *own)
        project.build()
        project.run("clean", *options)
        require_kept(project, *own)
        assert files_in(project.folder / "build/net") == {name.removeprefix("build/net/") for name in own}


def test_a_prefix_that_is_shared_with_the_user(project):
    write(project, "lib/libnet.a", "include/net.h", "share/net/published.json")
    error = project.run("--prefix", ".", status=1)[1]
    assert f"{project.folder}/include/net.h was not published by aitbuild" in error and "published.json" in error
    assert "libnet.a" not in error and not project.work.exists()
    require_kept(project, "lib/libnet.a", "include/net.h", "share/net/published.json")

    for name in ("include/net.h", "share/net/published.json"):
        (project.folder / name).unlink()
    project.build("--prefix", ".")
    assert "lib/libnet.a was not published" in project.run("--prefix", ".", "--set", "options.link=static", status=1)[1]

    shutil.rmtree(project.folder / "build")  # the prefix has its own record
    project.edit(seed=1)
    project.build("--prefix", ".")
    project.check(aitbuild.load(project.folder / "lib/libnet.so"))

    write(project, "include/net.h")
    assert "include/net.h has changed since aitbuild published it" in project.run("--prefix", ".", status=1)[1]
    assert "include/net.h has changed" in project.run("--prefix", ".", "--build-dir", "..", status=1)[1]
    project.run("clean", "--prefix", ".")
    require_kept(project, "lib/libnet.a", "include/net.h")
    assert [files_in(project.folder / name) for name in ("lib", "bin", "share")] == [{"libnet.a"}, set(), set()]


def test_a_prefix_and_a_build_folder_that_the_release_made(project, tmp_path):
    project.environment = unpack_release(tmp_path / "release")
    project.build("--prefix", "out", "--set", "options.link=[shared, static]", "--set", "options.weights=external")
    project.environment = {}
    released = files_in(project.folder / "out")
    assert len(released) == 10 and "share/net/published.json" not in released
    project.check(aitbuild.load(project.folder / "out/lib/libnet.so"))

    shutil.copytree(project.folder / "out", project.folder / "copy")
    write(project, "copy/lib/libnet.a")
    project.edit(seed=1)
    project.build("--prefix", "out")
    project.check(aitbuild.load(project.folder / "out/lib/libnet.so"))
    assert released - files_in(project.folder / "out") == {"lib/libnet.a", "lib/libnet.needs", "lib/net.weights"}
    assert not [path for name in ("weights.bin", "*.weights", "*.a") for path in project.work.rglob(name)]

    project.run("clean", "--prefix", "copy")
    assert files_in(project.folder / "copy") == {"lib/libnet.a"}
