"""A seeded slice of what `python -m tests.support.opinfo` runs in full."""

import random

import pytest

from tests.support import opinfo
from tests.support.machine import in_thorough_runs

pytestmark = pytest.mark.slow
PASSING, PARTLY, REFUSED = opinfo.documented()
SLICE = random.Random(0).sample(PASSING, 80)
REFUSED_SLICE = random.Random(0).sample(REFUSED, 15)
# One error of `tensor_split` names no sample, so each is tried alone.
PARTLY_SLICE = [
    "nn.functional.embedding",
    "tensor_split",
    *in_thorough_runs("nn.functional.scaled_dot_product_attention"),
]


@pytest.mark.parametrize("name", [*SLICE[:24], *in_thorough_runs(*SLICE[24:])])
def test_an_operator_that_the_table_lists_passes(name, tmp_path):
    outcomes = opinfo.check_operator(name, tmp_path, most=6)
    assert set(opinfo.verdicts(outcomes)) == {opinfo.PASSES}, opinfo.summary(name, outcomes)


@pytest.mark.parametrize("name", PARTLY_SLICE)
def test_a_partly_supported_operator_has_the_counts_in_the_table(name, tmp_path):
    outcomes = opinfo.check_operator(name, tmp_path)
    assert opinfo.verdicts(outcomes) == PARTLY[name], opinfo.summary(name, outcomes)


@pytest.mark.parametrize("name", [*REFUSED_SLICE[:8], *in_thorough_runs(*REFUSED_SLICE[8:])])
def test_any_other_is_refused(name, tmp_path):
    outcomes = opinfo.check_operator(name, tmp_path, most=6)
    assert set(opinfo.verdicts(outcomes)) == {opinfo.REFUSED}, opinfo.summary(name, outcomes)
