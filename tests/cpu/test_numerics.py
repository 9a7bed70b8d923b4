"""Our own math functions and conversions, and what `precision` promises."""

import math

import pytest
import torch

from tests.support.activations import check_activations
from tests.support.building import Function, build, spec
from tests.support.machine import runnable
from tests.support.running import assert_matches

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


@pytest.mark.parametrize("target", runnable("cpu:x86-64-v2", "cpu"))
def test_gelus_sums_are_within_two_ulps_of_one(target, tmp_path):
    check_activations(tmp_path, target, tolerance=2**-22)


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


def test_float16_precision_keeps_sums_and_large_weights_wide(tmp_path):
    def function(w, x):
        return x.sum(0).sum(), x * 1e-9 * 1e9, w.weight[(x[:, 1] > 0).long()]

    module = Function(function, weight=torch.tensor([[1e9, 0.0], [0.0, 1.0]]))
    x = torch.tensor([[1e6, 0.0], [-1e6, 1e5], [0.0, 0.0]])
    model = build(tmp_path, module, [spec("float32", 3, 2)], precision="float16").load()
    assert_matches(model(x), module(x), 1e-6)


def test_squares_and_powers_beyond_float16_are_summed_right(tmp_path):
    """A language model's residual stream has a few values in the thousands."""

    def function(w, x):
        y = x + x @ w.weight
        powers = (y / 100).clamp(max=30).exp()
        return (
            y * (y.pow(2).mean(-1, keepdim=True) + 1e-5).rsqrt(),
            (y * x).cumsum(-1),
            powers / powers.sum(-1, keepdim=True),
        )

    module, x = Function(function, weight=torch.eye(64).roll(1, 0)), torch.randint(-9, 9, (4, 64)) * 128.0
    model = build(tmp_path, module, [spec("float32", 4, 64)], precision="float16", as_one_file=True).load()
    assert_matches(model(x), module(x), 1e-3)
