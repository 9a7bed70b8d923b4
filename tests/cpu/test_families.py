"""`task: generate` gives transformers' greedy tokens, for models of many families."""

import pytest

from tests.support.machine import in_thorough_runs
from tests.support.tasks import DECODERS, ENCODER_DECODERS, check_family

pytestmark = pytest.mark.slow
USUAL = [("gemma2", 1), ("lfm2", 3), ("mixtral", 1), ("t5", 2)]
OTHERS = [(x, count) for x in DECODERS | ENCODER_DECODERS for count in (1, 3) if (x, count) not in USUAL]


@pytest.mark.parametrize(("family", "sequences"), [*USUAL, *in_thorough_runs(*OTHERS)])
def test_a_family_gives_transformers_tokens(family, sequences, tmp_path):
    check_family(family, tmp_path, "cpu", sequences)
