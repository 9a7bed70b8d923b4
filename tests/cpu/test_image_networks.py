"""What image networks do between their convolutions: concatenation, and squeeze-and-excitation."""

import pytest
import torch
from torch.nn import functional as F

from tests.support.building import Function, plan, spec
from tests.support.concatenations import check_concatenations
from tests.support.excitation import check_excitation, check_squeezing, has_weights_for_each_sample


@pytest.mark.slow
def test_the_parts_of_a_concatenation_are_written_in_place(tmp_path):
    check_concatenations(tmp_path, "cpu", None)


@pytest.mark.parametrize("sizes", [((2, 9, 71),), ((1, 1, 1), (2, 3, 8), (3, 40, 33))], ids=["fixed", "dynamic"])
@pytest.mark.slow
def test_a_depthwise_convolution_begins_its_reductions(sizes, tmp_path):
    check_squeezing(tmp_path, "cpu", None, 141, sizes)


@pytest.mark.parametrize("precision", [None, "float16"])
def test_a_gate_moves_into_the_weights(precision, tmp_path):
    check_excitation(tmp_path, "cpu", precision)


@pytest.mark.parametrize(
    ("gate", "precision", "fewest_pixels", "moves"),
    [
        (F.hardsigmoid, "float16", 256, True),
        (lambda x: 1 + x.tanh(), "float16", 256, True),
        (lambda x: F.relu6(x + 3) / 6, "float16", 256, True),
        (F.relu6, "float16", 256, False),
        (torch.exp, "float16", 256, False),
        (torch.exp, "bfloat16", 256, True),
        (torch.sigmoid, None, 16, False),
    ],
)
def test_a_gate_moves_only_where_it_is_safe_and_always_pays(gate, precision, fewest_pixels, moves, tmp_path):
    def gated(w, x):
        features = x @ w.first
        return (features * gate(features.mean(1, keepdim=True) @ w.first)) @ w.second

    module = Function(gated, first=torch.randn(24, 24), second=torch.randn(24, 8))
    dims = {"n": 3, "pixels": {"min": fewest_pixels, "max": 4096}}
    planned = plan(tmp_path, module, [spec("float32", "n", "pixels", 24)], dims, precision=precision)
    assert has_weights_for_each_sample(planned) == moves
