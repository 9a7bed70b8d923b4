"""The CPU's attention, which reads keys and values in place for one or two queries and packs them for more."""

import math

import pytest
from torch.nn import functional as F

from tests.support.building import Function, build, spec
from tests.support.large_heads import check_large_heads
from tests.support.machine import runnable
from tests.support.running import assert_matches, eager, random_inputs


@pytest.mark.parametrize("target", runnable("cpu:x86-64-v3", "cpu:x86-64-v4"))
def test_any_number_of_queries_follows_a_rising_peak_through_hidden_blocks(target, tmp_path):
    module = Function(lambda w, *operands: F.scaled_dot_product_attention(*operands))
    shapes = [(3, "q", 37), (3, "k", 37), (3, "k", 83)]
    inputs = [*(spec("float32", *shape) for shape in shapes), spec("bool", 3, "q", "k")]
    built = build(tmp_path, module, inputs, {"q": 40, "k": 600}, target, as_one_file=True)
    with built.session(1) as session, built.session(5) as other:
        for queries, keys in ((1, 1), (2, 17), (1, 600), (2, 389), (3, 389), (17, 600), (40, 130)):
            query, key, _, keep = values = random_inputs(inputs, {"q": queries, "k": keys})
            key[:, keys // 2 :] *= 3
            keep[0, :, : keys // 4] = keep[1, :, keys // 5 : keys // 2] = False
            keep[2, 0], query[2, 0, -1] = True, math.nan
            results = session.run(values, repeats=2)
            assert_matches(results, eager(module, values), 3e-6, f"at {queries} by {keys}")
            assert_matches(other.run(values), results, 0, f"at {queries} by {keys}")


@pytest.mark.slow
def test_large_heads_need_no_matmuls(tmp_path):
    check_large_heads(tmp_path, "cpu", None)
