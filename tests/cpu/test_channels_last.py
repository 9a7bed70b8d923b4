"""The kernels whose vectors hold neighbouring channels: reductions across rows, group norms and depthwise windows."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from tests.support.building import Function, build, spec
from tests.support.machine import runnable
from tests.support.running import assert_matches, eager, random_inputs

pytestmark = pytest.mark.slow
LEVELS = runnable("cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4")


def kernels_across_rows(built):
    return sum(kernel.text.count("ait::across(") for kernel in built.plan.kernels.values())


def test_reductions_across_rows_match_eager_and_ignore_the_threads(tmp_path):
    def function(w, x):
        standard = (x - x.mean(1, keepdim=True)) * (x.var(1, keepdim=True, correction=0) + 1).rsqrt()
        return standard, x.softmax(0), x.argmax(1), (x > 2).any(1), x.double().amin((0, 1)), x.half().sum(1).float()

    module, inputs = Function(function), [spec("float32", "n", "r", "k")]
    built = build(tmp_path, module, inputs, {"n": 3, "r": 5000, "k": 600}, as_one_file=True)
    assert kernels_across_rows(built) >= 3
    with built.session(1) as session, built.session(5) as other:
        for size in ((1, 1, 1), (3, 64, 17), (2, 65, 600), (1, 4097, 33)):
            [x] = random_inputs(inputs, dict(zip("nrk", size, strict=True)), integers=True)
            x[0, -1, 1:2] = math.nan
            results = session.run([x])
            assert_matches(results, eager(module, [x]), 1e-6, f"at {size}")
            assert_matches(other.run([x]), results, 0, f"at {size}")


def test_a_long_sum_across_rows_keeps_its_accuracy_and_an_empty_one_is_zero(tmp_path):
    built = build(tmp_path, Function(lambda w, x: x[1:].sum(0)), [spec("float32", "n", 16)], {"n": 10**6 + 1})
    assert kernels_across_rows(built) == 1
    model = built.load()
    assert (model(torch.full((10**6 + 1, 16), 0.1)) / 1e5 - 1).abs().max() < 3e-6
    assert model(torch.ones(1, 16)).tolist() == [0] * 16


@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-5), ("float16", 2e-3)])
@pytest.mark.parametrize(("groups", "channels"), [(8, 24), (2, 40)])
def test_a_group_norm_reads_its_statistics_by_channel(groups, channels, precision, tolerance, tmp_path):
    module = nn.Sequential(nn.Conv2d(3, channels, 3, padding=1), nn.GroupNorm(groups, channels), nn.SiLU())
    nn.init.normal_(module[1].weight), nn.init.normal_(module[1].bias)
    inputs = [spec("float32", "n", 3, "h", "w")]
    built = build(tmp_path, module, inputs, {"n": 3, "h": 70, "w": 70}, precision=precision)
    assert not any("index_div<index>(column" in kernel.text for kernel in built.plan.kernels.values())
    with built.session() as session:
        for size in ((1, 2, 3), (3, 70, 61)):
            x = random_inputs(inputs, dict(zip("nhw", size, strict=True)))[0] * 100  # whose sums overflow a half
            assert_matches(session.run([x]), eager(module, [x]), tolerance, f"at {size}")


def test_statistics_of_groups_may_be_results_and_be_read_in_any_order(tmp_path):
    def function(w, x):
        top, total = x.amax((0, 2), keepdim=True), x.sum((0, 2), keepdim=True)
        return top, total[:, 1:3], x - top * total, x.transpose(0, 2) + top.flip(1), F.pad(top, (0, 0, 1, 1)) * 2

    module, inputs = Function(function), [spec("float32", 20, 5, 6)]
    with build(tmp_path, module, inputs, as_one_file=True).session() as session:
        values = random_inputs(inputs, {}, integers=True)
        assert_matches(session.run(values), eager(module, values), 0)


@pytest.mark.parametrize("target", LEVELS)
def test_depthwise_convolutions_are_exact_in_blocks_vectors_and_single_channels(target, tmp_path):
    def function(w, x):
        wide = F.conv2d(x, w.weight, w.weight[:, 0, 0, 0], padding=(1, 2), groups=91)
        return (wide + x).relu(), F.conv2d(x, w.weight, stride=2, dilation=(2, 1), padding=2, groups=91)

    weight = torch.randint(-2, 3, (91, 1, 3, 5), generator=torch.Generator().manual_seed(0)).float()
    module, inputs = Function(function, weight=weight), [spec("float32", "n", 91, "h", "w")]
    with build(tmp_path, module, inputs, {"n": 2, "h": 20, "w": 20}, target, as_one_file=True).session(3) as session:
        for size in ((1, 1, 1), (1, 5, 7), (2, 19, 20)):
            values = random_inputs(inputs, dict(zip("nhw", size, strict=True)), integers=True)
            assert_matches(session.run(values), eager(module, values), 0, f"at {size}")
