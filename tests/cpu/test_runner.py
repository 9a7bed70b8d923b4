"""bin/<name>-run, and the Python client that drives it."""

import json
import os
import signal
import struct
import subprocess
import time

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch

import aitbuild
from aitbuild.formats.arrays import numpy_type
from aitbuild.formats.dtypes import BY_NAME
from tests.support.building import Function, build, spec
from tests.support.lookup import build_lookup, some_inputs, sums

IDS, SHIFT = (x.numpy() for x in some_inputs(7))
SUMS = sums(*some_inputs(7)).numpy()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_lookup(tmp_path_factory.mktemp("lookup"), "cpu", link=("static", "shared"))


def run(built, *words, status=0):
    finished = subprocess.run([built.runner, *map(str, words)], capture_output=True, text=True)
    assert finished.returncode == status, finished.stdout + finished.stderr
    return finished.stdout + finished.stderr


def test_it_describes_runs_and_times_a_model(built, tmp_path):
    assert json.loads(run(built, "describe")) == built.plan.metadata
    safetensors.numpy.save_file({"ids": IDS, "shift": SHIFT}, tmp_path / "in")
    run(built, "run", tmp_path / "in", tmp_path / "out", "--threads", 1)
    results = safetensors.numpy.load_file(tmp_path / "out")
    assert (results["sums"] == SUMS).all() and results["calls"] == 101
    assert "ids [7]\nshift [7]\n9 calls on cpu, in ms: least" in run(built, "bench", tmp_path / "in", "--calls", 9)


def test_its_check_finds_a_difference(built, tmp_path):
    recorded = safetensors.numpy.load_file(built.prefix / "share/model/reference.safetensors")
    for key, factor, passes in (("0/output/0", 1.001, True), ("0/output/0", np.nan, False), ("1/output/1", 2, False)):
        safetensors.numpy.save_file(recorded | {key: np.asarray(recorded[key] * factor)}, tmp_path / "recorded")
        assert run(built, "check", tmp_path / "recorded", status=1).count("MISMATCH") == 1
        run(built, "check", tmp_path / "recorded", "--tolerance", 0.01, status=int(not passes))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "in: it is not a safetensors file"),
        (safetensors.numpy.save({"ids": IDS}), "input 'shift' is missing"),
        (safetensors.numpy.save({"ids": IDS, "shift": SHIFT})[:-1], "tensor 'shift' is cut short"),
        (safetensors.numpy.save({"ids": IDS + 9, "shift": SHIFT}), "input 'ids' is out of range"),
        (struct.pack("<Q", 2) + b"{]", "not valid JSON"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_a_clear_error(content, message, built, tmp_path):
    (tmp_path / "in").write_bytes(content)
    assert message in run(built, "run", tmp_path / "in", tmp_path / "out", status=1) and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "words", [[], ["run"], ["bench", "--calls", "0"], ["check", "--fast", "1"], ["serve", "--device"]]
)
def test_bad_usage_has_status_two(words, built):
    assert "usage: model-run" in run(built, *words, status=2)


def test_a_client_calls_it_behind_another_command(built):
    with aitbuild.connect(["sh", "-c", 'echo Welcome; exec "$@"', "sh", built.runner]) as model:
        assert (model(IDS, shift=SHIFT)["sums"] == SUMS).all()
        with pytest.raises(aitbuild.Error, match="input 'shift' makes dim 'n' 2"):
            model(IDS, SHIFT[:2])
        assert model(IDS[::-2], SHIFT[::2].astype(">f4"))["calls"] == 102
        model.reset()
        assert model(IDS, SHIFT)["calls"] == 101
    with pytest.raises(aitbuild.Error, match="is closed"):
        model(IDS, SHIFT)


def test_every_type_and_name_and_a_changed_input_travel(tmp_path):
    name, inputs = (
        'a "b" \\ é😀\n',
        {kind: spec(kind, 2) for kind in ("bfloat16", "float16", "bool", "uint8", "float64")},
    )
    module = Function(lambda w, *tensors: {name: tensors[0].neg_()[:0], "same": tensors})
    built = build(tmp_path, module, {name: spec("int16", 2), **inputs}, link=("static",))
    assert "MISMATCH" not in run(built, "check") and not (built.prefix / "lib/libmodel.so").exists()
    values = [np.array([1, 0], numpy_type(BY_NAME[kind])) for kind in ("int16", *inputs)]
    with aitbuild.connect(built.runner) as model:
        result = model(*values)
    assert result[name].shape == (0,) and values[0].tolist() == [-1, 0]
    assert [(x.dtype, x.tolist()) for x in result["same"]] == [(x.dtype, x.tolist()) for x in values]


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no route >&2; exit 255", "failed with exit status 255\nno route"),
        ("exec sleep 30", "did not answer within 0.5 s"),
        ("sleep 30 & exit 3", "failed with exit status 3"),
        ("exec yes", "is no runner|did not answer"),
        ("echo aitbuild runner 1; exec yes", "makes no sense"),
    ],
)
def test_what_is_no_runner_gives_an_error(script, message):
    start = time.monotonic()
    with pytest.raises(aitbuild.Error, match=message):
        aitbuild.connect(["sh", "-c", script], timeout=0.5)
    assert time.monotonic() - start < 10


@pytest.mark.parametrize(
    ("how", "message"), [(signal.SIGKILL, "killed by SIGKILL"), (signal.SIGSTOP, "did not answer")]
)
def test_a_runner_that_dies_or_hangs_gives_an_error(how, message, built, tmp_path):
    model = aitbuild.connect(["sh", "-c", f'echo $$ >{tmp_path}/pid; exec "$@"', "sh", built.runner], timeout=2)
    os.kill(int((tmp_path / "pid").read_text()), how)
    for _ in range(2):
        with pytest.raises(aitbuild.Error, match=message):
            model(np.zeros(500_000, np.int64), SHIFT)  # more than a pipe holds
