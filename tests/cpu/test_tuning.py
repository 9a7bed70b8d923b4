"""Tuning, the lock file and the dispatch table, with the real probe."""

import itertools
import json
import re
import shutil
import sqlite3
from dataclasses import replace

import numpy as np
import pytest
import yaml

import aitbuild
from aitbuild.commands import tune as tuning
from aitbuild.measure import tuner
from tests.support.commands import answer, run
from tests.support.projects import UserProject, compiled, kernels

pytestmark = pytest.mark.slow
MATMUL = "matmul float32 depth=8 columns=8 reads=1 writes=1"


@pytest.fixture(scope="module", autouse=True)
def few_candidates():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tuning, "_MOST_TRIED", 6)
        yield


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    project = UserProject(tmp_path_factory.mktemp("tuned") / "a b,c$d#é")
    project.manifest["dims"]["n"]["max"] = 64
    project.write()
    project.cache = project.folder / "cache"
    project.first = answer(project.folder, "tune", "--cache-dir", project.cache)
    project.lock = project.folder / "build.lock"
    project.locked = project.lock.read_text()
    return project


@pytest.fixture
def project(tuned):
    """With the lock and the timings as the first run left them."""
    database = tuned.cache / "timings-1.sqlite"
    timings = database.read_bytes()
    yield tuned
    tuned.lock.write_text(tuned.locked)
    database.write_bytes(timings)


def tune(project, *options, status=0):
    return answer(project.folder, "tune", "--cache-dir", project.cache, *options, status=status)


def edit_lock(project, change):
    lock = yaml.safe_load(project.lock.read_text())
    [entries] = lock["targets"].values()
    change(entries["kernels"])
    project.lock.write_text(yaml.safe_dump(lock, default_flow_style=None))


def forget_timings(project):
    (project.cache / "timings-1.sqlite").unlink()
    project.lock.unlink()


def test_winners_are_locked_and_a_second_run_times_nothing(project):
    [(target, entries)] = yaml.safe_load(project.locked)["targets"].items()
    assert re.fullmatch(r"cpu:(x86-64-v\d|aarch64)", target) and "thread" in entries["measured_on"]
    assert list(entries["kernels"]) == sorted(entries["kernels"])
    assert list(entries["kernels"][MATMUL]) == ["rows 1-8", "rows 9-32", "rows 33-128"]
    for ranking in project.first["rankings"]["cpu"]:
        seconds = [row["seconds"] for row in ranking["candidates"]]
        assert seconds == sorted(seconds) and len(seconds) > 2
        assert entries["kernels"][ranking["kernel"]][ranking["bucket"]] == ranking["winner"]
    with sqlite3.connect(project.cache / "timings-1.sqlite") as database:
        assert database.execute("SELECT count(*) FROM timings").fetchone() == (project.first["timed"],)
    project.check()

    report = run(project.folder, "tune", "--cache-dir", project.cache)
    assert "6 entries tuned, 0 candidates timed" in report and project.lock.read_text() == project.locked
    assert re.search(
        rf"{MATMUL}, rows 9-32\n +latency +candidate\n.*\n *[\d.]+ us +rows=\d+ columns=\d+ depth=", report
    )


def test_another_model_shares_the_timings_and_another_machine_builds_the_same_library(project, tmp_path):
    other = UserProject(tmp_path / "other")
    other.manifest |= {"dims": {"n": {"max": 64}}}
    other.write()
    shutil.copy(project.lock, other.folder)
    answer(other.folder, "--locked")
    answer(project.folder, "--locked", "--cache-dir", project.cache)
    assert other.library.read_bytes() == project.library.read_bytes()

    other.manifest["model"]["args"]["layers"] = 3
    other.write()
    (other.folder / "build.lock").unlink()
    assert answer(other.folder, "tune", "--cache-dir", project.cache)["timed"] == 0


def test_every_size_is_right_across_the_buckets_and_one_entry_recompiles_one_kernel(project):
    depths = {"rows 1-8": 128, "rows 9-32": 256, "rows 33-128": 512}
    blocks = {bucket: {"rows": 48, "columns": 256, "depth": depth} for bucket, depth in depths.items()}
    edit_lock(project, lambda entries: entries[MATMUL].update(blocks))
    project.build("--locked")
    host = (project.work / "targets/cpu/sources/host.cpp").read_text()
    assert len(set(re.search(r"d0 <= 8 \? (\w+) : d0 <= 32 \? (\w+) : (\w+)", host).groups())) == 3
    model = aitbuild.load(project.library)
    for size in range(1, 65):
        x = np.random.default_rng(size).normal(size=(size, 8)).astype(np.float32)
        np.testing.assert_allclose(model(x), project.expected(x), 1e-4, 1e-7)

    edit_lock(project, lambda entries: entries[MATMUL]["rows 9-32"].update(rows=288))
    steps = project.build("--no-cache")
    assert len(kernels(steps)) == 1 and compiled(steps) == {kernels(steps)[0]["subject"], "host.cpp"}
    assert [step["reasons"] for step in steps if step["kind"] == "plan"] == [["the tuning lock changed"]]


def test_wrong_crashing_hanging_and_broken_candidates_are_left_out(project, monkeypatch):
    call = "  return ait::matmul(context, op);"
    planted = {
        "its result is wrong": "  ait::matmul(context, op);\n  op.y0[op.rows() * 8 - 1] += 0.01f;\n  return 0;",
        "it was killed by SIGSEGV": "  return *(volatile int*)nullptr;",
        "it did not answer within 1 s": '  for (;;) asm volatile("");',
        "it did not compile": "  return nonsense;",
    }
    spoilt = {}

    def cases_of(program, real=tuning.cases_of):
        cases, sources = real(program)
        [case] = [case for case in cases if case.place == (MATMUL, "rows 1-8")]
        for (failure, code), name in zip(planted.items(), list(case.tried)[1:], strict=False):
            assert call in sources[name]
            sources[name], spoilt[failure] = sources[name].replace(call, code), case.tried[name]
        return [case], sources

    monkeypatch.setattr(tuning, "cases_of", cases_of)
    report = run(project.folder, "tune", "--cache-dir", project.cache, "--timeout", "1")
    assert report.count("left out ") == 4
    again = tune(project, "--timeout", "1")
    [ranking] = again["rankings"]["cpu"]
    for failure, parameters in spoilt.items():
        [row] = [row for row in ranking["candidates"] if row["parameters"] == parameters]
        assert row["failure"].startswith(failure) and row["seconds"] is None and failure in report
    assert ranking["winner"] not in spoilt.values() and again["timed"] == 0
    assert tune(project, "--timeout", "0.9")["timed"] == 3
    project.check()


def test_a_faster_candidate_wins(project, monkeypatch):
    def cases_of(program, real=tuning.cases_of):
        cases, sources = real(program)
        [case] = [case for case in cases if case.place == (MATMUL, "rows 1-8")]
        call = "  return ait::matmul"  # with small weights, its name goes on
        for name in list(case.tried)[:2]:
            assert call in sources[name]
            sources[name] = sources[name].replace(
                call, f"  for (int i = 0; i < 100; ++i) ait::matmul(context, op);\n{call}"
            )
        return [replace(case, tried=dict(list(case.tried.items())[:3]))], sources

    monkeypatch.setattr(tuning, "cases_of", cases_of)
    [ranking] = tune(project)["rankings"]["cpu"]
    assert ranking["winner"] == {"rows": 144, "columns": 256, "depth": 128} == ranking["candidates"][0]["parameters"]


def test_it_goes_on_after_the_budget_and_after_an_interruption(project, monkeypatch):
    forget_timings(project)
    first = tune(project, "--budget", "1e-6")
    assert (len(first["rankings"]["cpu"]), first["postponed"]) == (1, 5)

    def rank(self, case, real=tuner.Tuner.rank):
        if case.place[1] == "rows 33-128":
            raise KeyboardInterrupt
        return real(self, case)

    with monkeypatch.context() as patch:
        patch.setattr(tuner.Tuner, "rank", rank)
        tune(project, status=130)
    assert "rows 9-32" in project.lock.read_text() and "rows 33-128" not in project.lock.read_text()
    last = tune(project)
    assert {ranking["bucket"] for ranking in last["rankings"]["cpu"] if ranking["timed"]} == {"rows 33-128"}


def test_it_times_on_a_machine_that_shares_no_files(project, tmp_path):
    forget_timings(project)
    (tmp_path / "far").mkdir()
    (tmp_path / "ssh").write_text(
        f'#!/bin/sh\necho Welcome\necho "$@" >{tmp_path}/asked\nTMPDIR={tmp_path}/far exec "$@"\n'
    )
    (tmp_path / "ssh").chmod(0o755)
    assert tune(project, "--via", tmp_path / "ssh")["timed"] == project.first["timed"]
    assert (tmp_path / "asked").read_text() == "sh\n" and not list((tmp_path / "far").iterdir())
    assert "false sh failed with exit status 1" in tune(project, "--via", "false", status=1)["error"]


def test_a_damaged_database_only_misses(project):
    (project.cache / "timings-1.sqlite").write_bytes(b"no database" * 100)
    report = run(project.folder, "tune", "--cache-dir", project.cache)
    assert "going on without it" in report and f"{project.first['timed']} candidates timed" in report


def test_locked_names_a_missing_entry(project):
    edit_lock(project, lambda entries: entries[MATMUL].pop("rows 9-32"))
    error = answer(project.folder, "--locked", status=1)["error"]
    assert re.fullmatch(rf"--locked .* build.lock lacks .*\n  cpu:\S+: {MATMUL}: rows 9-32", error)
    answer(project.folder)


@pytest.mark.parametrize("command", ["build", "tune"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format: 1", "format: 2", "format: a later aitbuild wrote this"),
        ("format: 1", "<<<<<<< HEAD\nformat: 1", "mapping values are not allowed"),
        ("    kernels:", "    kernel:", "unknown key; did you mean 'kernels'?"),
        ("rows 9-32: {rows", "rows 9-33: {rows", "expected a range such as"),
        ("rows 9-32: {rows: ", "rows 9-32: {rows: 7", "this kernel has no such candidate"),
    ],
)
def test_a_damaged_lock_is_an_error_that_names_the_line_and_stays(old, new, message, command, project):
    damaged = project.locked.replace(old, new, 1)
    project.lock.write_text(damaged)
    line = damaged.count("\n", 0, damaged.index(new) + len(new)) + 1
    error = run(project.folder, command, "--cache-dir", project.cache, status=2)
    assert re.search(rf"^build.lock:{line}:\d+: .*{re.escape(message)}", error, re.M)
    assert project.lock.read_text() == damaged


def test_another_tools_lock_is_refused(project):
    project.lock.write_text('[[package]]\nname = "numpy"\n')
    assert "build.lock must be a tuning lock" in run(project.folder, "tune", status=2)


def test_entries_for_other_targets_stay(project):
    other = "  cuda:sm_80:\n    measured_on: a card\n    kernels:\n      matmul:\n        rows 1-8: {unit: mma}\n"
    project.lock.write_text(project.locked + other)
    tune(project)
    assert project.lock.read_text() == project.locked + other


def test_profile_gives_each_kernels_time_and_a_trace(project):
    found = answer(project.folder, "profile", "--cache-dir", project.cache, "--dims", "n=64", "--trace", "trace.json")
    [profile] = found["profiles"]
    [matmul] = [kernel for kernel in profile["kernels"] if kernel["description"] == MATMUL]
    assert (matmul["launches"], matmul["operations"], matmul["bytes"] > 2 * 2 * 64 * 8 * 4) == (
        2,
        2 * 2 * 64 * 8 * 8,
        True,
    )
    assert {"layers.0.linear", "layers.1.linear"} <= set(matmul["layers"]) and 0 < matmul["seconds"] < profile[
        "seconds"
    ]
    spans = [x for x in json.loads((project.folder / "trace.json").read_text())["traceEvents"] if x["ph"] == "X"]
    assert len(spans) == 4 and all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(spans))
    assert "FLOP/s" in run(project.folder, "profile", "--cache-dir", project.cache)
    assert "n is from 1 to 64" in run(
        project.folder, "profile", "--cache-dir", project.cache, "--dims", "n=65", status=2
    )
    run(project.folder, "inspect", "--html", "page.html")
    assert '<h2 id="profile">' in (project.folder / "page.html").read_text()


def test_bench_gives_percentiles_beside_eager(project):
    [race] = answer(project.folder, "bench", "--calls", "20", "--dims", "n=7")["latencies"]
    assert race["sizes"] == {"n": 7} and race["error"] < 1e-5
    for name in ("aitbuild", "eager"):
        assert race[name]["calls"] == 20 and 0 < race[name]["seconds"]["p50"] <= race[name]["seconds"]["p99"]
