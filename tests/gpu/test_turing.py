"""sm_75's code, which a later GPU runs through its PTX."""

import pytest

from tests.support import few_rows, quantised
from tests.support.cases import check_case
from tests.support.epilogues import SHAPES, check_epilogues
from tests.support.machine import runnable

pytestmark = pytest.mark.parametrize("target", runnable("cuda:sm_75"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_products_are_exact(dtype, target, tmp_path):
    check_epilogues(tmp_path, target, dtype, *SHAPES[2], batched=False)


@pytest.mark.parametrize(("precision", "activations"), [("float16", None), ("bfloat16", None), ("float16", "int8")])
def test_quantised_products_are_exact(precision, activations, target, tmp_path):
    quantised.check_exact(tmp_path, target, precision, activations)


@pytest.mark.parametrize("name", ["transformer", "convolutions", "attention_head_sizes"])
def test_a_case_matches_eager(name, target, tmp_path):
    check_case(name, tmp_path, target, "float16")


def test_a_decoders_layer_matches_eager(target, tmp_path):
    few_rows.check_layer(tmp_path, target, "float16", "halves")
