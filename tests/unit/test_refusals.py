"""Models that cannot be built are refused with the cause and the place."""

import math
import re

import pytest
import torch
from torch import nn

import aitbuild
from aitbuild.frontend.lowering import is_lowered
from aitbuild.frontend.trace.decompositions import decompositions
from aitbuild.frontend.trace.refusals import reason_against
from tests.support.building import Function, export, plan, spec

X = [spec("float32", "n", 8)]


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.special.airy_ai(x)


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([nn.Linear(8, 8), Spectrum()])

    def forward(self, x):
        x = self.blocks[0](x) + torch.poisson(x)
        return self.blocks[1](x), x[0].long().bincount()


def refusal(folder, module, dims=None, inputs=X, **keys):
    with pytest.raises(aitbuild.Error) as error:
        export(folder, module, inputs, dims or {"n": 20}, **keys)
    return str(error.value)


def test_all_unsupported_operators_are_listed_with_module_and_line(tmp_path):
    message = refusal(tmp_path, Noisy())
    spectrum, noisy = Spectrum.forward.__code__.co_firstlineno, Noisy.forward.__code__.co_firstlineno
    assert (
        f"airy_ai: it has no kernel\n    in blocks.1, {__file__}:{spectrum + 1}: return torch.special.airy_ai(x)"
        in message
    )
    assert f"pass them in\n    in the model's forward, {__file__}:{noisy + 1}: x = self.blocks[0](x)" in message
    assert f"on the data, and has no bound\n    in the model's forward, {__file__}:{noisy + 2}" in message


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda w, x: x + w.table[: x.shape[0]], "needs n <= 12, which is false when n is 13"),
        (lambda w, x: sum(row * 2 for row in x), r"Python loop over the dynamic size n.*\n  at .*for row in x"),
        (lambda w, x: x * list(range(99))[x.shape[0]], "n as a Python number"),
        (lambda w, x: x if x.shape[0] > 4 else x[0], "another rank, type or structure when n is 5 than when n is 2"),
    ],
)
def test_a_condition_on_a_dim_is_never_dropped(function, expected, tmp_path):
    message = refusal(tmp_path, Function(function, table=torch.zeros(12, 8)))
    assert re.search(expected, message) and "build.yaml:" in message


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda w, x: (x, "label"), "result '1' is a str, not a tensor"),
        (lambda w, x: None, "returns no tensor"),
        (lambda w, x: torch.arange(x.argmax().item()), "has no bound; state one, as in torch._check"),
        (lambda w, x: torch.quantize_per_tensor(x, 0.1, 0, torch.quint8).dequantize(), "quantised tensors"),
        (lambda w, x: torch.linalg.inv(x.T @ x), "linalg_inv_ex: it has no kernel"),
        (lambda w, x: setattr(w, "count", torch.cat([w.count, x[:, 0]])) or x, "shape or type of weights.count"),
        (lambda w, x: x if x.sum() > 0 else x[0], "differ in number, rank or type"),
        (lambda w, x: [x * 2 if x[0, n] > 0 else x for n in range(4)], "can go more than 8 ways"),
        (lambda w, x: [x + n for n in range(x.argmax())], "a value in a tensor is needed as a Python number"),
        (lambda w, x: x.to(torch.complex64), "a complex tensor; return its view_as_real"),
    ],
)
def test_other_refusals(function, expected, tmp_path):
    assert expected in refusal(tmp_path, Function(function, count=torch.zeros(1)))


def test_a_size_that_a_float_fixes_is_named(tmp_path):
    module = Function(lambda w, x: x * math.erf(1 / x.shape[0]))
    with pytest.raises(aitbuild.Error, match=r"(?s)needs the dynamic size n as a Python number.*math.erf"):
        export(tmp_path, module, X, {"n": 40})


def test_an_exception_in_the_model_shows_the_users_frames_only(tmp_path):
    message = refusal(tmp_path, Function(lambda w, x: x.missing_method()))
    assert "AttributeError" in message and __file__ in message and "site-packages" not in message


def test_an_unknown_output_is_refused_with_a_suggestion(tmp_path):
    message = refusal(tmp_path, Function(lambda w, x: {"logits": x}), outputs=["logit"])
    assert "outputs.0: the model returns no 'logit'; did you mean 'logits'?" in message


def test_sizes_that_no_memory_could_hold_are_refused(tmp_path):
    with pytest.raises(aitbuild.Error, match="lower a max under dims"):
        plan(tmp_path, Function(lambda w, x: x @ x.T), X, {"n": 2**30})


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


def test_state_that_a_session_cannot_hold_is_refused(tmp_path):
    assert "another result when it is called again" in refusal(tmp_path, Counting())
    whole = torch.zeros(9)
    sharing = Function(lambda w, x: w.part.add_(1) + x + w.whole.sum(), whole=whole, part=whole[:8])
    assert "changes weights.part, which shares its memory with weights.whole" in refusal(tmp_path, sharing)
    learning = Function(lambda w, x: w.scale.mul_(2) * x)
    learning.weights.scale = nn.Parameter(torch.ones(8), requires_grad=False)
    assert "changes the parameter weights.scale" in refusal(tmp_path, learning)


def test_every_forward_operator_of_core_aten_is_built_or_has_a_reason():
    packets = (
        getattr(torch.ops.aten, name.split("::")[1].split(".")[0], None)
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::")
    )
    overloads = {getattr(packet, name) for packet in packets if packet for name in packet.overloads()}
    core = {x for x in overloads if torch.Tag.core in x.tags and "backward" not in x.name()}
    table = decompositions(set())
    missing = [x for x in core if not is_lowered(x) and x not in table and reason_against(x) == "it has no kernel"]
    # These give numbers, or are replaced by their functional forms while the model is traced.
    others = {x for x in missing if x._schema.is_mutable or str(x._schema.returns[0].type) != "Tensor"}
    assert len(core) > 180 and set(missing) == others


@pytest.mark.parametrize(
    "condition",
    ["60 <= self.n < 70", "self.n % 1000 == 123", "self.n // 50 == 7", "self.n * 2 - 1 == 999", "self.n in {41}"],
)
def test_a_counter_that_matters_only_at_some_values_is_refused(condition, tmp_path):
    class Scheduled(torch.nn.Module):
        n = 0

        def forward(self, x):
            self.n += 1
            return x * 2 if eval(condition) else x + 1

    with pytest.raises(aitbuild.Error, match="by the plain attribute n"):
        export(tmp_path, Scheduled(), [spec("float32", 3)])
