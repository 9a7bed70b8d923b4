"""Inputs that are nested in dicts, lists and tuples, and arguments that are constants."""

from dataclasses import dataclass
from typing import NamedTuple

import pytest
import torch
from torch import Tensor, nn

import aitbuild
from aitbuild.frontend.model.containers import Branch, assembled
from tests.support.building import build, plan, spec
from tests.support.running import assert_matches

ROW = spec("float32", "n", 4)


class Pair(NamedTuple):
    left: Tensor
    right: Tensor


class Nested(nn.Module):
    def forward(self, x, causal, cond, skips, *, states: tuple[Tensor, ...], pair: Pair, mode="sum", axes=None):
        assert isinstance(skips, list) and isinstance(states, tuple) and isinstance(cond["image"], list)
        y = x * cond["text"] * cond["scale"] + cond["image"][0] - skips.pop() * 2 + skips.pop() * 3
        y = y.cumsum(axes.pop()) if causal else y
        return getattr(y + states[0] + pair.left / pair.right.exp(), mode)(0)


KEYS = ("x", "cond.text", "skips.1", "cond.image.0", "skips.0", "states.0", "pair.left", "pair.right")
CONSTANTS = {"causal": True, "cond.scale": 0.5, "mode": "amax", "axes": [1]}


def test_nested_inputs_and_constants(tmp_path):
    model = build(tmp_path, Nested(), dict.fromkeys(KEYS, ROW), {"n": 9}, constants=CONSTANTS).load()
    flat = {key: torch.randn(3, 4) for key in KEYS}
    x, cond = flat["x"], {"text": flat["cond.text"], "image": [flat["cond.image.0"]], "scale": 0.5}
    skips = [flat["skips.0"], flat["skips.1"]]
    rest = {"states": (flat["states.0"],), "pair": Pair(flat["pair.left"], flat["pair.right"])}
    expected = Nested()(x, True, cond, [*skips], **rest, mode="amax", axes=[1])
    results = [model(x, cond, skips, **rest), model(x, cond=cond, skips=skips, causal=True, axes=(1,), **rest)]
    assert_matches([*results, model(**flat), model(*flat.values())], [expected] * 4, 1e-5)
    with pytest.raises(aitbuild.Error, match="the model was built with causal = true, and cannot take False"):
        model(x, cond, skips, causal=False, **rest)
    with pytest.raises(aitbuild.Error, match=r"the model takes x, cond.text, .*; it was given .*skips.2"):
        model(x, cond, [*skips, x], **rest)


class Between(nn.Module):
    def forward(self, first, flip, second, /):
        return second - first if flip else first - second[0]


def test_a_constant_between_inputs_that_go_by_position(tmp_path):
    model = build(tmp_path, Between(), [ROW, ROW], {"n": 9}, constants={"flip": True}).load()
    assert model(torch.zeros(1, 4), torch.ones(1, 4)).tolist() == [[1] * 4]


class Ordered(nn.Module):
    def nested(self, cond, uncond):
        return cond["text"] - uncond["text"]

    def plain(self, x, scale, y):
        return (x - y) * scale

    def further(self, x, **others):
        return x - others["y"]


def test_positions_follow_the_parameters_whatever_the_manifests_order(tmp_path):
    functions = {
        "nested": {"inputs": {"uncond.text": ROW, "cond.text": ROW}},
        "plain": {"inputs": {"y": ROW, "x": ROW}, "constants": {"scale": 1.0}},
        "further": {"inputs": {"y": ROW, "x": ROW}},
    }
    model = build(tmp_path, Ordered(), {}, {"n": 9}, as_one_file=True, functions=functions).load()
    (nested, plain, further), x, y = model.functions.values(), torch.ones(1, 4), torch.zeros(1, 4)
    results = [nested({"text": x}, {"text": y}), nested(y, x), plain(x, 1.0, y), plain(x, y), further(x, y=y)]
    assert [result.tolist() for result in results] == [[[1] * 4]] * 5
    with pytest.raises(aitbuild.Error, match=r"plain was built with scale = 1.0, and cannot take 2"):
        plain(x, 2, y)
    with pytest.raises(aitbuild.Error, match=r"^there is no function 'typo'"):
        model.functions["typo"]
    assert model.functions.get("typo") is None


@dataclass
class Step:
    pair: "Pair"


@pytest.mark.parametrize(
    ("annotation", "parts", "expected"),
    [
        (Pair | None, {"left": 1, "right": 2}, Pair(1, 2)),
        ("Optional[Pair]", {"0": 1, "1": 2}, Pair(1, 2)),
        (list["Step"], {"0": {"pair": {"left": 1, "right": 2}}}, [Step(Pair(1, 2))]),
        ("dict[str, tuple[NeverImported, ...]]", {"a": {"1": 2, "0": 1}}, {"a": (1, 2)}),
        (tuple[list[int], Pair], {"0": {"0": 1}, "1": {"0": 2, "1": 3}}, ([1], Pair(2, 3))),
        ("not an annotation", {"a": {"0": 1}}, {"a": [1]}),
    ],
)
def test_an_annotation_chooses_the_containers(annotation, parts, expected):
    def branch(item):
        return Branch({key: branch(part) for key, part in item.items()}) if isinstance(item, dict) else item

    assert repr(assembled(branch(parts), annotation, globals())) == repr(expected)


class Annotated(nn.Module):
    def forward(self, x: Tensor):
        return x[0]


@pytest.mark.parametrize(
    ("module", "name"), [(nn.Sequential(nn.ReLU()), "input.1"), (Annotated(), "x.0"), (nn.ReLU(), "onnx::Relu.0")]
)
def test_a_dotted_name_of_a_plain_input_is_no_path(module, name, tmp_path):
    shapes = plan(tmp_path, module, {name: spec("float32", 3, 4)}).metadata["output_shapes"]
    assert shapes == [list(map(str, module(torch.zeros(3, 4)).shape))]


@pytest.mark.parametrize(
    ("keys", "constants", "message"),
    [
        ({"skips.3"}, {}, r"inputs.skips.\d: 'skips' has no item 2; number a list's items from 0"),
        ({"cond"}, {}, "constants.cond.scale: the input 'cond' gives this argument too"),
        ({"pair"}, {}, "inputs.pair: 'pair' is given both whole and in parts"),
        ({"cond..text"}, {}, "a part of this path is empty"),
        (set(), {"casual": True}, r"constants.casual: forward\(\) has no parameter 'casual'; did you mean 'causal'"),
        (set(), {"x": 1}, "constants.x: the input 'x' gives this argument too"),
    ],
)
def test_refusals(keys, constants, message, tmp_path):
    with pytest.raises(aitbuild.UsageError, match=message):
        plan(tmp_path, Nested(), dict.fromkeys((*KEYS, *keys), ROW), {"n": 9}, constants=CONSTANTS | constants)
