"""3x3 convolutions with many channels."""

import math

import pytest
import torch
from torch.nn import functional as F

from aitbuild.passes import winograd
from tests.support.building import Function, build, spec
from tests.support.machine import runnable
from tests.support.running import assert_matches, eager, random_inputs


def integer_weight(outputs, channels):
    return torch.randint(-2, 3, (outputs, channels, 3, 3), generator=torch.Generator().manual_seed(0)).float()


def has_winograd_kernel(built):
    return "cpu/winograd.h" in str(built.plan.kernels)


@pytest.mark.parametrize("in_matmuls", [False, True])
@pytest.mark.parametrize("padding", [(1, 1), (0, 2)])
def test_it_is_exact_on_integers_and_keeps_a_nan_in_its_windows(padding, in_matmuls, tmp_path, monkeypatch):
    if in_matmuls:
        monkeypatch.setattr(winograd, "MOST_CHANNELS", 0)
    weight = integer_weight(72, 64)
    module = Function(lambda w, x: F.conv2d(x, w.weight, w.weight[:, 0, 0, 0], padding=padding).relu(), weight=weight)
    inputs, dims = [spec("float32", "n", 64, "h", "w")], {"n": 3, "h": {"min": 3, "max": 12}, "w": 11}
    built = build(tmp_path, module, inputs, dims)
    assert built.plan.metadata["weight_bytes"] > weight.numel() * 4 * 16 / 9
    assert has_winograd_kernel(built) != in_matmuls
    with built.session() as session:
        for size in ((1, 3, 1), (1, 4, 2), (2, 7, 8), (3, 12, 11)):
            [x] = random_inputs(inputs, dict(zip("nhw", size, strict=True)), integers=True)
            assert_matches(session.run([x]), eager(module, [x]), 0, f"at {size}")
        x = torch.randn_like(x)
        x[0, 5, 6, 3] = x[1, 0, 0, 0] = x[2, 63, 11, 10] = math.nan
        assert_matches(session.run([x]), eager(module, [x]), 1e-6)


@pytest.mark.parametrize("target", runnable("cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4"))
def test_odd_channels_with_a_residual_and_a_sum_are_exact_on_any_threads(target, tmp_path):
    def function(w, x, residual):
        y = (F.conv2d(x, w.weight, padding=1) + residual).relu()
        return y, y.sum(1)

    module = Function(function, weight=integer_weight(133, 67))
    inputs = [spec("float32", 2, channels, "h", 13) for channels in (67, 133)]
    built = build(tmp_path, module, inputs, {"h": 41}, target, as_one_file=True)
    assert has_winograd_kernel(built) and built.launches == 3  # the image's copy and the sum have their own
    for threads in (1, 2, 7):
        with built.session(threads) as session:
            for height in (1, 6, 41):
                values = random_inputs(inputs, {"h": height}, integers=True)
                assert_matches(session.run(values), eager(module, values), 0, f"at {height} on {threads} threads")


def test_the_most_channels_fit_the_kernel(tmp_path):
    channels = winograd.MOST_CHANNELS
    module = Function(lambda w, x: F.conv2d(x, w.weight), weight=integer_weight(64, channels))
    values = random_inputs(inputs := [spec("float32", 1, channels, 16, 18)], {}, integers=True)
    with (built := build(tmp_path, module, inputs)).session() as session:
        assert has_winograd_kernel(built)
        assert_matches(session.run(values), eager(module, values), 0)


def test_a_half_model_that_is_widened_can_use_it(tmp_path):
    module, x = torch.nn.Conv2d(64, 64, 3, bias=False).half(), torch.randn(1, 64, 9, 9).half()
    with (built := build(tmp_path, module, [spec("float16", *x.shape)], precision="float32")).session() as session:
        assert has_winograd_kernel(built)
        assert_matches(session.run([x]), eager(module, [x]), 5e-4)
