"""Our own math functions and conversions, and what `precision` promises."""

import math

import pytest
import torch
from torch.nn import functional as F

from tests.support.building import Function, build, spec
from tests.support.machine import runnable
from tests.support.running import assert_matches, eager, random_inputs

FUNCTIONS = (torch.exp, torch.log, torch.tanh, torch.erf)
SPECIAL = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan, 1e-45, 88.72, 88.73, -103.9, 65504, 65519.9, 65520])


def floats_of_every_size():
    bits = torch.arange(0, 2**32, 2039, dtype=torch.int64).to(torch.int32)
    return torch.cat([SPECIAL, bits.view(torch.float32), torch.linspace(-10, 10, 1_000_001)])


@pytest.mark.parametrize("target", runnable("cpu:x86-64-v2", "cpu"))
def test_vector_math_is_within_two_ulps(target, tmp_path):
    x = floats_of_every_size()
    module = Function(lambda w, x: [function(x) for function in FUNCTIONS])
    results = build(tmp_path, module, [spec("float32", "n")], {"n": len(x)}, target).load()(x)
    for function, result in zip(FUNCTIONS, results, strict=True):
        exact = function(x.double())
        rounded = exact.float()
        finite = rounded.isfinite()
        torch.testing.assert_close(result[~finite], rounded[~finite], equal_nan=True)
        spacing = rounded.abs().nextafter(torch.tensor(math.inf)) - rounded.abs()
        assert ((result - exact).abs() / spacing)[finite].max() <= 2, function.__name__


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_half_conversions_equal_torchs_bit_for_bit(name, tmp_path):
    dtype = getattr(torch, name)
    halves = torch.arange(2**16).to(torch.int16).view(dtype)
    ties = (halves[:-1].double() / 2 + halves[1:].double() / 2).float()
    x = torch.cat([floats_of_every_size(), ties])
    module = Function(lambda w, x, h: (x.to(dtype), x.to(dtype).float(), h.float()))
    model = build(tmp_path, module, [spec("float32", "n"), spec(name, 2**16)], {"n": len(x)}).load()
    for result, expected in zip(model(x, halves), module(x, halves), strict=True):
        torch.testing.assert_close(result, expected, rtol=0, atol=0, equal_nan=True)


def test_float16_precision_saturates_what_it_stores_and_keeps_sums_wide(tmp_path):
    weight = torch.tensor([[1e9, 0.0], [0.0, 1.0]])

    def function(w, x):
        return x[:, :1] @ w.one, x.sum(0).sum(), x * 1e-9 * 1e9, w.weight[(x[:, 1] > 0).long()]

    module = Function(function, one=torch.ones(1, 1), weight=weight)
    x = torch.tensor([[1e6, 0.0], [-1e6, 1e5], [math.inf, 0.0]])
    model = build(tmp_path, module, [spec("float32", 3, 2)], precision="float16").load()
    assert model(x)[3][0].tolist() == [65504, 0]
    assert model(x)[2].allclose(x)
    assert model(x.nan_to_num(posinf=0))[1] == 1e5


@pytest.mark.parametrize("padding", [(1, 1), (0, 2)])
def test_winograd_is_exact_on_integers_and_keeps_a_nan_in_its_windows(padding, tmp_path):
    weight = torch.randint(-2, 3, (72, 64, 3, 3), generator=torch.Generator().manual_seed(0)).float()
    module = Function(lambda w, x: F.conv2d(x, w.weight, w.weight[:, 0, 0, 0], padding=padding).relu(), weight=weight)
    inputs, dims = [spec("float32", "n", 64, "h", "w")], {"n": 3, "h": {"min": 3, "max": 12}, "w": 11}
    built = build(tmp_path, module, inputs, dims)
    assert built.plan.metadata["weight_bytes"] > weight.numel() * 4 * 16 / 9
    with built.session() as session:
        for size in ((1, 3, 1), (1, 4, 2), (2, 7, 8), (3, 12, 11)):
            [x] = random_inputs(inputs, dict(zip("nhw", size, strict=True)), integers=True)
            assert_matches(session.run([x]), eager(module, [x]), 0, f"at {size}")
        x = torch.randn_like(x)
        x[0, 5, 6, 3] = x[1, 0, 0, 0] = x[2, 63, 11, 10] = math.nan
        assert_matches(session.run([x]), eager(module, [x]), 1e-6)


def test_a_half_model_that_is_widened_can_use_winograd(tmp_path):
    module, x = torch.nn.Conv2d(64, 64, 3, bias=False).half(), torch.randn(1, 64, 9, 9).half()
    with build(tmp_path, module, [spec("float16", *x.shape)], precision="float32").session() as session:
        assert_matches(session.run([x]), eager(module, [x]), 5e-4)
