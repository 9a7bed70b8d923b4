"""Python and the runtime count cores alike, under made-up control groups on a machine of 64 cores."""

import os
import subprocess
from pathlib import Path

import pytest

from aitbuild.pipeline.settings import Settings
from aitbuild.support import cores

ROOT = Path(__file__).resolve().parents[2]
V2 = "30 25 0:26 {root} {top}/unified rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 25 0:27 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 25 0:28 {root} {top}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
)


def v2(folder, quota):
    return {f"unified/{folder}/cpu.max": f"{quota} 100000\n"}


def v1(folder, quota, mount="cpu,cpuacct"):
    return {f"{mount}/{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{mount}/{folder}/cpu.cfs_period_us": "100000\n"}


# The process's groups, the mounts and their root, the groups' files, and the cores.
CASES = {
    "version 2 in a container": ("0::/", V2, "/", v2("", 400000), 4),
    "version 2, nested": ("0::/a/b:c", V2, "/", v2("a", "max") | v2("a/b:c", 350000) | v2("other", 100000), 3),
    "an ancestor's quota": ("0::/a/b/c", V2, "/", v2("a", 500000) | v2("a/b", "max") | v2("a/b/c", 900000), 5),
    "no quota": ("0::/a", V2, "/", v2("a", "max"), 64),
    "less than a core": ("0::/a", V2, "/", v2("a", 20000), 1),
    "more than the machine has": ("0::/a", V2, "/", v2("a", 9000000), 64),
    "outside the namespace": ("0::/../a", V2, "/", v2("", 200000), 64),
    "version 1": ("4:cpuset:/b\n3:cpu,cpuacct:/a/b", V1, "/", v1("a", 600000) | v1("a/b", -1) | v1("b", 100000), 6),
    "version 1 in a container": ("3:cpu,cpuacct:/docker/f0", V1, "/docker/f0", v1("", 200000) | v1("", 1, "cpuset"), 2),
    "another group's mount": ("3:cpu,cpuacct:/docker/f01", V1, "/docker/f0", v1("", 200000), 64),
    "both versions": ("3:cpu,cpuacct:/a\n0::/a", V1 + V2, "/", v1("a", 700000), 7),
    "no control groups": ("", "", "/", {}, 64),
    "nonsense": ("0::/\nx", "- - -\n1 - cgroup2\n" + V2, "/", {"unified/cpu.max": "5 0\n"}, 64),
}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path = tmp_path_factory.mktemp("cores") / "cores"
    sources = [ROOT / "tests/programs/cores.cpp", ROOT / "static/cpu/backend.cpp"]
    subprocess.run(["c++", "-std=c++17", f"-I{ROOT}/static", *sources, "-pthread", "-ldl", "-o", path], check=True)
    return path


@pytest.mark.parametrize("name", CASES)
def test_jobs_and_threads_keep_within_the_quota(name, program, tmp_path, monkeypatch):
    groups, mounts, root, files, expected = CASES[name]
    top = tmp_path / "with space"
    (tmp_path / "cgroup").write_text(groups + "\n")
    (tmp_path / "mountinfo").write_text(mounts.format(root=root, top=str(top).replace(" ", r"\040")))
    for file, text in files.items():
        (top / file).parent.mkdir(parents=True, exist_ok=True)
        (top / file).write_text(text)
    monkeypatch.setattr(cores, "_PROCESS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert Settings(Path("build.yaml")).job_count() == expected
    assert int(subprocess.check_output([program], env={"FAKE_PROCESS": str(tmp_path)})) == expected
