import pytest

from tests.support import floats
from tests.support.cases import check_case
from tests.support.epilogues import check_epilogues
from tests.support.machine import runnable

pytestmark = pytest.mark.parametrize("target", runnable("cuda:sm_90", "cuda:sm_80"))


@pytest.mark.parametrize(("size", "depth"), [(256, 768), (1024, 3072)])
def test_float32_has_at_most_twice_cublas_error(size, depth, target, tmp_path):
    floats.check_float32_accuracy(tmp_path, target, size, depth)


def test_tf32_rounds_its_operands(target, tmp_path):
    floats.check_tf32_accuracy(tmp_path, target, 256, 768)


@pytest.mark.parametrize("precision", [None, "tf32"])
def test_infinities_and_nans_are_float32s(precision, target, tmp_path):
    floats.check_special_values(tmp_path, target, precision)


def test_tf32_is_exact_on_small_integers(target, tmp_path):
    check_epilogues(tmp_path, target, "float32", 255, 129, batched=False, options={"precision": "tf32"})


@pytest.mark.parametrize("name", ["transformer", "convolutions", "convolutions_of_few_and_many_channels"])
def test_a_case_in_tf32_matches_eager(name, target, tmp_path):
    check_case(name, tmp_path, target, "tf32")
