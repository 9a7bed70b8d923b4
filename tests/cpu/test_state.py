import numpy as np
import pytest
import torch

import aitbuild
from aitbuild.measure.verify import compare_with_reference
from tests.support import state
from tests.support.building import Function, build, spec


@pytest.mark.parametrize("precision", [None, "float16"])
def test_each_session_has_its_own_state_and_can_be_reset(precision, tmp_path):
    state.check_state(tmp_path, "cpu", precision)


def test_a_cache_is_written_in_place(tmp_path):
    state.check_cache(tmp_path, "cpu", None)


def test_a_call_that_fails_before_it_writes_leaves_the_state_as_it_was(tmp_path):
    assert not state.check_call_after_a_failure(tmp_path, "cpu")


def test_a_cache_of_raw_inputs_keeps_its_type(tmp_path):
    def gaps(w, time, slot):
        w.times[slot] = time
        return w.times - w.times[0]

    inputs = [spec("float32", 1), spec("int64", 1)]
    model = build(tmp_path, Function(gaps, times=torch.zeros(2)), inputs, precision="bfloat16").load()
    model(torch.tensor([1000.0]), torch.tensor([0]))
    assert model(torch.tensor([1001.0]), torch.tensor([1])).tolist() == [0, 1]


@pytest.fixture(scope="module")
def changing(tmp_path_factory):
    return state.build_changing(tmp_path_factory.mktemp("changing"), "cpu")


def test_an_input_is_changed_in_place(changing):
    state.check_changed_inputs(changing)
    state.check_strided_array_is_changed(changing)
    assert "x: float32 [n, 3], changed in place" in changing.plan.files["model.h"]
    x = torch.ones(3, 2).T
    changing.load()(x, torch.zeros(5, 3), torch.tensor([0, 1]), torch.zeros(2, 3))
    assert x.tolist() == [[0, 2, 2]] * 2


def test_an_input_that_changes_must_be_its_own_writable_memory(changing):
    model, x, rest = changing.load(), torch.ones(2, 3), (torch.zeros(5, 3), torch.tensor([0, 1]))
    with pytest.raises(aitbuild.Error, match="input 'other' overlaps input 'x'"):
        model(x, *rest, x)
    with pytest.raises(aitbuild.Error, match="changes input 'x' in place, so it cannot be read-only or broadcast"):
        model(torch.ones(3).expand(2, 3), *rest, x)
    with pytest.raises(aitbuild.Error, match="cannot be read-only"):
        model(np.frombuffer(bytes(24), np.float32).reshape(2, 3), *(tensor.numpy() for tensor in (*rest, x)))


def test_verification_covers_a_second_call_and_changed_inputs(tmp_path):
    module = Function(lambda w, x: w.total.add_(x.neg_().sum(0)) * 1, total=torch.ones(3))
    built = build(tmp_path, module, [spec("float32", "n", 3)], {"n": 4})
    rows = compare_with_reference(built.load(), next(tmp_path.rglob("reference.safetensors")), None)
    assert all(row.passed for row in rows)
    assert {(row.inputs, row.output) for row in rows} >= {("3x3, again", "output"), ("1x3", "x0, in place")}
    model = built.load()
    assert [model(torch.ones(2, 3))[0] for _ in range(2)] == [-1, -3]
    model.reset()
    assert model(torch.ones(2, 3))[0] == -1


def test_outputs_may_repeat_and_be_views_of_anything(tmp_path):
    def views(w, x):
        y = x + 1
        return y, y, y[0], y.T, x, x[1:], w.table, w.table.T[0]

    module, x = Function(views, table=torch.rand(2, 3)), torch.rand(4, 3)
    results = build(tmp_path, module, [spec("float32", "n", 3)], {"n": 4}, as_one_file=True).load()(x)
    assert all(map(torch.equal, results, module(x))) and len(results) == 8
