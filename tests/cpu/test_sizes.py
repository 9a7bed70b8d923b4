"""Conditions on sizes that tracing does not settle, and memory that it does not see."""

import pytest
import torch
from torch import nn

import aitbuild
from tests.support.building import Function, build, export, spec
from tests.support.running import UNSUPPORTED_SIZE, failing

pytestmark = pytest.mark.slow
IMAGE = [spec("float32", "h", "w")]


@pytest.mark.parametrize(
    "is_special",
    [
        lambda h, w: h * w == 224 * 224,
        lambda h, w: (h == 224) & (w == 224),
        lambda h, w: h / w + w * 0.5 == 113.0,
    ],
)
def test_a_condition_with_too_many_sizes_to_try_is_checked_in_run(is_special, tmp_path):
    module = Function(lambda w, x: x + 1 if is_special(*x.shape) else x - 1)
    built = build(tmp_path, module, IMAGE, {"h": 2160, "w": 3840})
    with built.session() as session:
        assert (session.run([torch.zeros(224, 225)])[0] == -1).all()
        if built.plan.metadata["functions"][0]["paths"] > 1:  # the sample met such a size
            assert (session.run([torch.zeros(224, 224)])[0] == 1).all()
            return
        with failing(UNSUPPORTED_SIZE, "the model as traced needs .*h.*, which is false at these sizes"):
            session.run([torch.zeros(224, 224)])


@pytest.mark.parametrize(
    "is_special",
    [
        lambda h, w: h == 1 and w > 16,
        lambda h, w: w > 16 and h < 2,
        lambda h, w: not h - 1 and w == 23,
        lambda h, w: h * w == 37,
        lambda h, w: h * w == 2,
        lambda h, w: h * w == 1,
    ],
)
def test_a_branch_that_only_a_size_of_one_leads_to_is_built(is_special, tmp_path):
    module = Function(lambda w, x: x + 1 if is_special(*x.shape) else x - 1)
    library = build(tmp_path, module, IMAGE, {"h": 8, "w": 64}, as_one_file=True).load()
    for x in (torch.zeros(h, w) for h in range(1, 9) for w in range(1, 65)):
        assert torch.equal(library(x), module(x)), x.shape


def test_another_way_to_the_same_result_at_a_size_of_one_is_built(tmp_path):
    module = Function(lambda w, x: x[0] * 2 if x.shape[0] == 1 else x.sum(0) * 2)
    x = torch.ones(1, 40)
    assert torch.equal(build(tmp_path, module, IMAGE, {"h": 8, "w": 64}).load()(x), module(x))


def with_equal_sizes(w, x):
    height, width = x.shape
    if height * width == 36 and height == width:
        return x.flatten() + w.table
    if height * width == 24:
        return torch.cat([x.reshape(1, -1), w.table[None, :24]]) @ x.flatten()
    if height // 2 == width // 2:
        rows, columns = x[: height // 2, 0], x[0, : width // 2]
        return torch.stack([rows, columns]).flatten() * (rows @ columns) + torch.where(rows > 0, rows, columns).sum()
    return x[0]


def test_sizes_that_only_a_branch_makes_equal_fit_each_other(tmp_path):
    module, sizes = Function(with_equal_sizes, table=torch.randn(36)), {"min": 1, "max": 7}
    library = build(tmp_path, module, IMAGE, {"h": sizes, "w": sizes}, as_one_file=True).load()
    for x in (torch.randn(h, w) for h in range(1, 8) for w in range(1, 8)):
        torch.testing.assert_close(library(x), module(x))


class Remembering(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step, self.kept, self.history = step, None, []

    def forward(self, x):
        return self.step(self, x)


def averaging(model, x):
    model.kept = x if model.kept is None else 0.9 * model.kept + 0.1 * x
    return model.kept


def warming_up(model, x):
    model.history.append(x)
    return x * 2 if len(model.history) > 1000 else x


def following_the_peak(model, x):
    model.kept = torch.maximum(torch.tensor(10.0) if model.kept is None else model.kept, x.abs().max())
    return x / model.kept


def counting(model, x):
    model.kept = (model.kept or 0) + 1
    return x * 2 if model.kept % 1000 == 0 else x


def keeping_the_first(model, x):
    model.kept = x if model.kept is None else model.kept
    return x * model.kept


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (averaging, "plain attribute kept"),
        (following_the_peak, "plain attribute kept"),
        (counting, "plain attribute kept"),
        (warming_up, "plain attribute history"),
        (keeping_the_first, "remembers its first call in the plain attribute kept"),
    ],
)
def test_memory_in_a_plain_attribute_is_refused(step, message, tmp_path):
    with pytest.raises(aitbuild.Error, match=message):
        build(tmp_path, Remembering(step), [spec("float32", 4)])


def caching(model, x):
    model.kept = torch.arange(4.0) if model.kept is None else model.kept
    model.history.append(x)
    model.last, model.calls = x, getattr(model, "calls", 0) + 1
    return model.history[-1] * model.kept


def test_a_cache_of_constants_and_records_that_are_only_written_are_no_memory(tmp_path):
    x = torch.ones(4)
    assert build(tmp_path, Remembering(caching), [spec("float32", 4)]).load()(x).tolist() == [0, 1, 2, 3]


def test_memory_outside_the_model_is_refused(tmp_path):
    last = [torch.zeros(4)]

    def differencing(w, x):
        last.append(x)
        return x - last[-2]

    with pytest.raises(aitbuild.Error, match="remembers an earlier call outside itself"):
        export(tmp_path, Function(differencing), [spec("float32", 4)])
