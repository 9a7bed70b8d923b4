"""What image networks do between their convolutions: concatenation, and squeeze-and-excitation."""

import pytest

from tests.support.concatenations import check_concatenations
from tests.support.excitation import check_excitation, check_squeezing


def test_the_parts_of_a_concatenation_are_written_in_place(tmp_path):
    check_concatenations(tmp_path, "cpu", None)


@pytest.mark.parametrize("sizes", [((2, 9, 71),), ((1, 1, 1), (2, 3, 8), (3, 40, 33))], ids=["fixed", "dynamic"])
def test_a_depthwise_convolution_begins_its_reductions(sizes, tmp_path):
    check_squeezing(tmp_path, "cpu", None, 141, sizes)


@pytest.mark.parametrize("precision", [None, "float16"])
def test_a_gate_moves_into_the_weights(precision, tmp_path):
    check_excitation(tmp_path, "cpu", precision)
