"""When a step must run, judged from its receipt."""

import json
import os

import pytest

from aitbuild.engine.cache import Cache
from aitbuild.engine.ledger import Ledger
from aitbuild.engine.observations import Observations
from aitbuild.engine.step import Step
from aitbuild.support.stamps import current_stamp


class Copying:
    """A step that copies its input and a header, which it reports having read."""

    def __init__(self, folder, cache=None):
        folder.mkdir(exist_ok=True)
        self.source, self.header, self.output = (folder / name for name in ("source", "header", "output"))
        self.source.write_text("a")
        self.header.write_text("h")
        self.ledger = Ledger(folder / "work", cache, folder)
        self.facts = {"the flags": "-O2"}
        self.meanwhile = lambda: None
        self.seen = Observations(files={"header": None})

    @property
    def step(self):
        def run():
            self.output.write_text(self.source.read_text() + self.header.read_text())
            self.meanwhile()
            return self.seen

        inputs = {"the source": self.source}
        return Step(
            "compile", "x", (self.output,), run, inputs, self.facts, folder=self.source.parent, is_cacheable=True
        )

    def perform(self):
        return self.ledger.perform(self.step)

    def reasons(self):
        return self.ledger.reasons(self.step)


@pytest.fixture
def copying(tmp_path):
    return Copying(tmp_path)


def test_a_step_is_new_until_it_has_run_and_a_touch_is_no_change(copying):
    assert copying.reasons() == ["it is new"] and copying.perform() == "run"
    for path in (copying.source, copying.header, copying.output):
        path.touch()
    assert copying.reasons() == []


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda x: x.source.write_text("b"), "the source changed"),
        (lambda x: x.header.write_text("i"), "header changed"),
        (lambda x: x.header.unlink(), "header changed"),
        (lambda x: x.facts.update({"the flags": "-O3"}), "the flags changed"),
        (lambda x: x.facts.update({"the target": "cpu"}), "the target is new"),
        (lambda x: x.facts.clear(), "the flags is gone"),
        (lambda x: x.output.write_text("zz"), "output was altered"),
        (lambda x: x.output.unlink(), "output was deleted"),
    ],
)
def test_each_change_has_its_reason(copying, change, reason):
    copying.perform()
    change(copying)
    assert copying.reasons() == [reason]


def test_an_edit_that_keeps_the_size_and_the_time(copying):
    copying.perform()
    before = copying.source.stat()
    copying.source.write_text("b")
    os.utime(copying.source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert copying.reasons() == ["the source changed"]


def test_an_input_that_changes_during_the_run_is_neither_trusted_nor_cached(tmp_path):
    cache = Cache(tmp_path / "cache", 1 << 20)
    copying = Copying(tmp_path / "one", cache)
    copying.meanwhile = lambda: copying.source.write_text("longer")
    copying.perform()
    copying.source.write_text("a")
    assert copying.reasons() == ["the source changed"] and Copying(tmp_path / "two", cache).perform() == "run"


def test_an_observed_file_that_changes_after_it_was_read(copying):
    copying.seen = Observations(files={str(copying.header): current_stamp(str(copying.header))})
    copying.meanwhile = lambda: copying.header.write_text("longer")
    copying.perform()
    assert copying.reasons() == ["header changed"]


def test_a_step_that_fails_leaves_no_receipt(copying):
    copying.meanwhile = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        copying.perform()
    assert copying.reasons() == ["it is new"]


@pytest.mark.parametrize("text", ["", "[1", "[]", json.dumps({"format": 1, "inputs": {}}), json.dumps({"format": 2})])
def test_a_damaged_or_older_receipt_counts_as_none(copying, text, tmp_path):
    copying.perform()
    [receipt] = tmp_path.glob("work/receipts/*.json")
    receipt.write_text(text)
    assert copying.reasons() == ["it is new"]


def test_a_blind_spot_is_always_a_reason(copying):
    copying.seen = Observations(blind_spots={"it asks a server"})
    copying.perform()
    assert copying.reasons() == ["it asks a server"]


def test_the_cache_serves_another_folder_only_if_what_was_read_is_the_same_there(tmp_path):
    cache = Cache(tmp_path / "cache", 1 << 20)
    first, same, other = (Copying(tmp_path / name, cache) for name in ("first", "same", "other"))
    other.header.write_text("i")
    assert [x.perform() for x in (first, same, other)] == ["run", "cached", "run"]
    assert [x.output.read_text() for x in (same, other)] == ["ah", "ai"]
    same.header.write_text("j")
    assert same.reasons() == ["header changed"]


def test_a_reload_takes_the_runs_place_when_only_a_checkpoint_changed(tmp_path):
    code, weights, output = (tmp_path / name for name in ("code", "weights", "output"))

    def observe(*paths, is_reload):
        output.write_text(weights.read_text())
        return Observations(dict.fromkeys(map(str, paths)), checkpoints={str(weights)}, is_reload=is_reload)

    run, reload = lambda: observe(code, weights, is_reload=False), lambda: observe(weights, is_reload=True)
    ledger, step = Ledger(tmp_path / "work", None, tmp_path), Step("export", "x", (output,), run, reload=reload)
    code.write_text("1")
    ways = []
    for changed, text in ((weights, "1"), (weights, "2"), (code, "2"), (weights, "3")):
        changed.write_text(text)
        assert ledger.reasons(step)
        ways.append(ledger.perform(step))
    assert ways == ["run", "reloaded", "run", "reloaded"] and ledger.reasons(step) == []
