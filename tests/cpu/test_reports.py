"""What a build tells people and other tools."""

import json
import re
import subprocess

import pytest

from tests.support.projects import UserProject, kinds

pytestmark = pytest.mark.slow


@pytest.fixture
def project(tmp_path):
    return UserProject(tmp_path / "my project")


def test_dry_run_and_explain(project):
    assert "export" in kinds(project.build("--dry-run")) and not (project.folder / "build").exists()
    project.build()
    assert project.run("--dry-run")[0] == "nothing to do\n"

    project.edit(inner="tanh")
    before = project.files()
    assert "export  net\n          because blocks.py changed\n" in project.run("--dry-run", "--explain")[0]
    assert project.files() == before

    log = re.sub(r" \((\S+ s|cached)\)", "", project.run("--explain")[0])
    assert "plan    cpu: net\n          because the model's graph changed\n" in log
    assert re.search(r"compile cpu: k_\w+.cpp\n +because it is new\n +for layers.0.linear; layers.0; layers.1", log)
    assert "verify  cpu: libnet.so\n          because the library changed; eager's results changed\n" in log


def test_json_for_a_failure(project):
    result = json.loads(project.run("--json", "--set", "dims.n.max=0", status=2)[0])
    assert result["ok"] is False and "dims.n.max" in result["error"]


def test_compile_commands_give_the_same_objects(project, tmp_path):
    project.build()
    entries = json.loads((project.work / "targets/cpu/compile_commands.json").read_text())
    for number, entry in enumerate(entries):
        subprocess.run([*entry["arguments"], "-o", tmp_path / f"{number}.o"], cwd=entry["directory"], check=True)
    built = {path.read_bytes() for path in project.work.rglob("*.o") if not path.name.endswith("weights.o")}
    assert {path.read_bytes() for path in tmp_path.glob("*.o")} == built


def test_several_targets_share_one_export_and_clean_takes_one(project):
    result = json.loads(project.run("--json", "-t", "cpu", "-t", "cpu:x86-64-v2")[0])
    assert [step["kind"] for step in result["steps"]].count("export") == 1
    assert [(x["target"], len(x["verification"])) for x in result["artifacts"]] == [("cpu", 5), ("cpu:x86-64-v2", 5)]
    project.run("clean", "-t", "cpu:x86-64-v2")
    assert [path.name for path in (project.folder / "build/net").iterdir()] == ["cpu"] and project.build() == []


def test_make_learns_the_models_real_inputs_from_the_depfile(project):
    project.run("--depfile", "net.d")
    (project.folder / "Makefile").write_text("build/net/cpu/lib/libnet.so:\n\ttrue\ninclude net.d\n")

    def is_out_of_date():
        return subprocess.run(["make", "--question", "build/net/cpu/lib/libnet.so"], cwd=project.folder).returncode

    assert is_out_of_date() == 0
    project.edit(inner="tanh")
    assert is_out_of_date() == 1
