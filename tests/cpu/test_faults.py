"""Whatever happens to a build, the next one is right and the published library is whole."""

import contextlib
import functools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from unittest import mock

import pytest

import aitbuild
from aitbuild.support.files import file_errors, write_text
from tests.support.machine import in_thorough_runs
from tests.support.projects import UserProject, compiled, kinds

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def runtime_from_ccache(tmp_path_factory, monkeypatch):
    """Each test starts with an empty cache, and would compile the same runtime. Kernels are still compiled."""
    if shutil.which("ccache"):
        launcher = tmp_path_factory.mktemp("launcher") / "launcher"
        launcher.write_text('#!/bin/sh\ncase "$*" in *" static/"*.cpp*) exec ccache "$@" ;; esac\nexec "$@"\n')
        launcher.chmod(0o755)
        monkeypatch.setenv("AITBUILD_LAUNCHER", str(launcher))
        monkeypatch.setenv("CCACHE_DIR", os.path.join(os.environ["AITBUILD_CACHE_DIR"], "ccache"))


@pytest.fixture
def project(tmp_path):
    project = UserProject(tmp_path / "project")
    project.environment["AITBUILD_CACHE_DIR"] = str(tmp_path / "cache")
    return project


def kill(project, rng, lines, *options, whole_group):
    """Kill a build a moment after it has logged some lines. Returns its exit status and its whole output."""
    process = project.start(*options, start_new_session=True, stderr=subprocess.STDOUT)
    log = "".join(process.stdout.readline() for _ in range(lines))
    time.sleep(rng.uniform(0, 0.25 if lines else 3))
    with contextlib.suppress(ProcessLookupError):
        (os.killpg if whole_group else os.kill)(process.pid, signal.SIGKILL)
    return process.wait(), log + process.stdout.read()


@pytest.mark.parametrize("seed", [0, *in_thorough_runs(1, 2, 3, 4)])
def test_kill_at_ten_random_moments(project, seed):
    rng, options = random.Random(seed), ["--no-cache"] * (seed % 2)
    project.build(*options)
    states = {}  # the files of a finished build, for each version of the sources

    def version():
        return json.dumps([project.inner, project.seed, project.manifest])

    def toggle(edit):
        settings = project.manifest.setdefault("options", {})
        if edit == "precision":
            settings["precision"] = None if settings.get("precision") else "float16"
        project.edit(
            inner={"relu": "tanh", "tanh": "relu"}[project.inner] if edit == "activation" else project.inner,
            seed=project.seed ^ (edit == "weights"),
        )

    kills = 0
    while kills < 10:
        edit = rng.choices(["precision", "activation", "weights"], [8, 1, 1])[0]
        old = project.library.read_bytes()
        toggle(edit)
        lines = rng.randrange(9 if edit == "precision" else 5)
        status, log = kill(project, rng, lines, *options, whole_group=rng.random() < 0.8)
        kills += status == -signal.SIGKILL
        if project.library.read_bytes() != old:
            project.check(tolerance=2e-2)
        if undone := rng.random() < 0.5:
            toggle(edit)

        steps = project.build(*options)
        if not undone:
            assert not set(re.findall(r"^compile cpu: (\S+)", log, re.M)) & compiled(steps)
        project.check(tolerance=2e-2 if project.manifest["options"].get("precision") else 1e-4)
        assert states.setdefault(version(), project.files()) == project.files()
        assert not list(project.folder.rglob("*.tmp"))


def check_ctrl_c(project, *options, **environment):
    """The build signals its own process group, as a terminal would, so the moment owes nothing to a clock."""
    listen = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits SIG_IGN
    with mock.patch.dict(project.environment, environment):
        process = project.start("--json", *options, start_new_session=True, preexec_fn=listen)
    stdout, stderr = process.communicate()
    assert process.returncode == 130 and stderr.endswith("aitbuild: interrupted\n") and "Traceback" not in stderr
    assert json.loads(stdout)["error"] == "interrupted" and not project.library.exists()
    return stderr


def test_ctrl_c_while_the_program_starts(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal, sys\n"
        "sys.addaudithook(lambda event, x: event == 'import' and x[0] == 'pydantic' and os.killpg(0, signal.SIGINT))\n"
    )
    check_ctrl_c(project, PYTHONPATH=os.pathsep.join([str(tmp_path), *sys.path]))


def test_ctrl_c_during_the_export_and_then_among_the_kernels(project, tmp_path):
    project.edit(comment="import os, signal\nos.killpg(0, signal.SIGINT)\n")
    check_ctrl_c(project)

    project.edit(comment="")
    started, launcher = tmp_path / "started", tmp_path / "launcher"
    launcher.write_text(
        "#!/bin/sh\n"
        f'case "$*" in */k_*.cpp*) echo "$*" >>{started}; [ $(wc -l <{started}) -lt 3 ] || kill -INT 0 ;; esac\n'
        f'exec {os.environ.get("AITBUILD_LAUNCHER", "")} "$@"\n'
    )
    launcher.chmod(0o755)
    log = check_ctrl_c(project, "-j1", AITBUILD_LAUNCHER=str(launcher))
    *finished, cut_short = (re.search(r"k_\w+\.cpp", line)[0] for line in started.read_text().splitlines())
    again = compiled(project.build())
    assert len(finished) == 2 and again & {*finished, cut_short} == {cut_short}
    assert not set(re.findall(r"^compile cpu: (\S+)", log, re.M)) & again
    project.check()


def test_a_damaged_cache_entry_is_compiled_again_and_replaced(project, tmp_path):
    project.build()
    good = project.files()
    first, second, third, fourth, fifth, *_ = sorted(path for path in (tmp_path / "cache").rglob("*") if path.is_file())
    first.write_bytes(b"")
    second.write_bytes(second.read_bytes()[:-100])
    third.write_bytes(third.read_bytes()[:200] + bytes([third.read_bytes()[200] ^ 1]) + third.read_bytes()[201:])
    shutil.copy(fifth, fourth)
    for count in (4, 0):
        shutil.rmtree(project.work / "targets")
        assert len(compiled(project.build(), cached=False)) == count
        assert project.files() == good


def test_a_cache_that_cannot_be_written_only_misses(project, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    project.build()
    project.check()


def test_the_cache_keeps_the_most_recently_used_within_its_size(project, tmp_path):
    def entries():
        return {path: path.stat().st_size for path in (tmp_path / "cache").rglob("*") if path.is_file()}

    project.build()
    first = entries()
    project.environment["AITBUILD_CACHE_SIZE"] = str(sum(first.values()))
    assert compiled(project.build("--set", "options.precision=float16"), cached=False)
    assert sum(entries().values()) <= sum(first.values()) and first.keys() - entries().keys()
    shutil.rmtree(project.work / "targets")
    steps = project.build("--set", "options.precision=float16")
    assert not any(name.startswith("k_") for name in compiled(steps, cached=False))


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk(small_disk):
    project = UserProject(small_disk / "project")
    project.environment["AITBUILD_CACHE_DIR"] = str(small_disk / "cache")
    project.build()
    for free, change in ((0, {"seed": 1}), (8_192, {}), (40_000, {"inner": "tanh"}), (150_000, {"outer": "sign"})):
        good = project.library.read_bytes()
        project.manifest["options"] = {"precision": None if project.manifest.get("options") else "float32"}
        project.edit(**change)
        (small_disk / "filler").write_bytes(bytes(max(shutil.disk_usage(small_disk).free - free, 0)))
        assert "No space left on device" in project.run(status=1)[1]
        assert project.library.read_bytes() == good
        (small_disk / "filler").unlink()
        project.build()
        project.check()


def test_a_failed_write_names_its_file_and_keeps_the_old_one(small_disk):
    write_text(path := small_disk / "record.json", "old")
    with pytest.raises(aitbuild.Error, match=r"record\.json: No space left on device"), file_errors():
        write_text(path, "x" * (9 << 20))
    assert list(small_disk.iterdir()) == [path] and path.read_text() == "old"


def test_two_builds_in_one_folder_take_turns(project):
    processes = [project.start("--json") for _ in range(2)]
    results = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0]
    assert sorted(bool(json.loads(stdout)["steps"]) for stdout, _ in results) == [False, True]
    assert any("waiting for another build" in stderr for _, stderr in results)
    project.check()


def test_eight_builds_share_one_cache(project, tmp_path):
    projects = [UserProject(tmp_path / str(number)) for number in range(8)]
    for number, other in enumerate(projects):
        other.environment = project.environment | {"AITBUILD_CACHE_SIZE": "60K" if number < 2 else "1G"}  # two prune
        other.edit(seed=number)
    for other, process in [(other, other.start()) for other in projects]:
        assert process.wait() == 0, process.communicate()
        other.check()


def test_a_process_keeps_the_library_that_it_has_loaded(project):
    project.build()
    old = aitbuild.load(project.library)
    project.edit(seed=1, inner="tanh")
    assert "link" in kinds(project.build())
    project.check()
    project.edit(seed=0, inner="relu")
    project.check(old)


def test_an_edit_during_the_export_is_not_missed(project):
    """The model rewrites a file just after reading it, as an editor might."""
    rewrite = "Path(__file__).with_name('settings.json').write_text('{\"scale\": 7}')"
    project.adapt = lambda text: text.replace("        self.norm =", f"        {rewrite}\n        self.norm =")
    project.write()
    project.build()
    project.check()
    project.build()
    project.scale = 7
    project.check()
