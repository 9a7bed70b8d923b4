"""State between calls and inputs that change in place, for every back end."""

import torch
from torch import nn
from torch.nn import functional as F

import aitbuild
from tests.support.building import Function, build, spec
from tests.support.running import INDEX_OUT_OF_RANGE, STATE_SPOILED, assert_matches, eager, failing, random_inputs


class Remembering(nn.Module):
    """Each buffer changes in another way, and some new values need other buffers' old ones."""

    def __init__(self):
        super().__init__()
        first = {"a": torch.arange(4.0), "b": torch.ones(4), "calls": torch.tensor(0), "ring": torch.full((5, 4), 7.0)}
        for name, tensor in (first | {"grid": torch.arange(16.0).view(4, 4), "seen": torch.zeros(3)}).items():
            self.register_buffer(name, tensor)

    def forward(self, x):
        before = self.a.clone()
        self.a.copy_(self.b)
        self.b = before + self.b + x.sum(0)
        self.grid.copy_(self.grid.T.flip(0).clone())
        self.ring = torch.cat([self.ring[1:], x[-1:]])
        self.seen.index_add_(0, x[:, 0].long().abs(), x[:, 1])
        self.calls += x.shape[0]
        return before, self.b, x @ self.grid, self.ring.sum(0), self.seen * 1, self.calls


def check_state(folder, target, precision=None):
    inputs = [spec("float32", "n", 4, values=(-2, 2))]
    built = build(folder, Remembering(), inputs, {"n": 6}, target, precision, as_one_file=True)
    assert sorted(built.plan.metadata["state"]) == ["a", "b", "calls", "grid", "ring", "seen"]
    with built.session() as first, built.session() as second:
        models = {first: Remembering(), second: Remembering()}
        for step, session in enumerate([first, first, second, first, second, first, first, first]):
            if step == 5:
                first.reset()
                models[first] = Remembering()
            values = random_inputs(inputs, {"n": 1 + step % 3}, integers=True)
            assert_matches(session.run(values), eager(models[session], values), 0, f"at step {step}")


def _cached_attention(w, x, slots):
    w.cache[:, :, slots] = x
    return F.scaled_dot_product_attention(x, w.cache, w.cache, torch.arange(4096) <= slots[:, None])


def check_cache(folder, target, precision):
    def make():
        return Function(_cached_attention, cache=torch.zeros(1, 2, 4096, 16))

    inputs = {"x": spec("float32", 1, 2, "n", 16), "slots": spec("int64", "n", values=(0, 0))}
    built, model = build(folder, make(), inputs, {"n": 8}, target, precision), make()
    cache_bytes = model.weights.cache.numel() * (2 if precision else 4)
    assert built.plan.metadata["weight_bytes"] == 0, "zeros are not stored"
    assert cache_bytes <= built.plan.metadata["workspace_bytes"] < 1.1 * cache_bytes, "the cache is never copied"
    with built.session() as session:
        for start, end in ((0, 5), (5, 6), (6, 7), (7, 8), (8, 16)):
            values = [torch.randn(1, 2, end - start, 16), torch.arange(start, end)]
            assert_matches(session.run(values), eager(model, values), 1e-2 if precision else 1e-5)
        with failing(INDEX_OUT_OF_RANGE, "input 'slots' is out of range for size 4096"):
            session.run([torch.full((1, 2, 2, 16), 99.0), torch.tensor([3, 4096])])
        values = [torch.randn(1, 2, 1, 16), torch.tensor([5])]
        for _ in range(2):
            with failing(STATE_SPOILED, "reset the session.*out of range for size 4096"):
                session.run(values)
        session.reset()
        assert_matches(session.run(values), eager(make(), values), 1e-2 if precision else 1e-5)


def _decoding(w, token):
    w.cache[w.position] = w.table[token] @ w.table[:4]
    w.position += 1
    return w.cache.sum(0), w.position * 1


def check_call_after_a_failure(folder, target):
    """The next call is right, or says that it cannot be. Returns whether the state was spoiled."""

    def make():
        table = torch.arange(40.0).view(10, 4)
        return Function(_decoding, table=table, cache=torch.zeros(8, 4), position=torch.zeros(1, dtype=torch.int64))

    built, model, good = build(folder, make(), [spec("int64", 1)], target=target), make(), [torch.tensor([3])]
    with built.session() as session:
        assert_matches(session.run(good), eager(model, good), 0)
        with failing(INDEX_OUT_OF_RANGE, "out of range for size 10"):
            session.run([torch.tensor([10])])
        try:
            results, is_spoiled = session.run(good), False
        except aitbuild.Error as error:
            assert error.status == STATE_SPOILED
            session.reset()
            model, results, is_spoiled = make(), session.run(good), True
        assert_matches(results, eager(model, good), 0)
    return is_spoiled


def _changing(w, x, table, rows, other):
    old = x.flip(0)
    x.mul_(2)[:, 0] = other[:, 1]
    table[rows] = x
    return old, x, x[:, 1:], table.sum(0)


CHANGING = {
    "x": spec("float32", "n", 3),
    "table": spec("float32", 5, 3),
    "rows": spec("int64", "n", values=(0, 4)),
    "other": spec("float32", "n", 3),
}


def build_changing(folder, target):
    return build(folder, Function(_changing), CHANGING, {"n": 9}, target, as_one_file=True)


def check_changed_inputs(built):
    ports = built.plan.metadata["signature"]["inputs"]
    assert [port["is_mutated"] for port in ports] == [True, True, False, False]
    with built.session() as session:
        for count, misaligned in ((1, False), (4, True), (9, False)):
            values = random_inputs(CHANGING.values(), {"n": count}, integers=True)
            expected = [x.clone() for x in values]
            results = session.run(values, misaligned)
            assert_matches(results + values, [*_changing(None, *expected), *expected], 0)


def check_strided_array_is_changed(built):
    x, *rest = random_inputs(CHANGING.values(), {"n": 4}, integers=True)
    strided, expected = x.T.contiguous().T.numpy(), x.clone()
    built.load()(strided, *(tensor.numpy() for tensor in rest))
    _changing(None, expected, *rest)
    assert (strided == expected.numpy()).all()
