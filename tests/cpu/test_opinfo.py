"""A seeded slice of what `python -m tests.support.opinfo` runs in full."""

import random

import pytest

from tests.support import opinfo
from tests.support.machine import in_thorough_runs

pytestmark = pytest.mark.slow
PASSING, REFUSED = opinfo.documented()
SLICE = random.Random(0).sample(PASSING, 80)
REFUSED_SLICE = random.Random(0).sample(REFUSED, 15)


@pytest.mark.parametrize("name", [*SLICE[:24], *in_thorough_runs(*SLICE[24:])])
def test_an_operator_that_the_table_lists_passes(name, tmp_path):
    outcome = opinfo.check_operator(name, tmp_path, most=6)
    assert outcome.verdict == opinfo.PASSES, outcome.detail


@pytest.mark.parametrize("name", [*REFUSED_SLICE[:8], *in_thorough_runs(*REFUSED_SLICE[8:])])
def test_any_other_is_refused(name, tmp_path):
    outcome = opinfo.check_operator(name, tmp_path)
    assert outcome.verdict == opinfo.REFUSED, outcome.detail
