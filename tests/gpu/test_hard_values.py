import pytest

from tests.support.hard_values import HARD_CASES, check_data_that_eager_rejects, check_hard_case
from tests.support.machine import GPU_TARGETS


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", HARD_CASES)
def test_hard_case_matches_eager(name, target, tmp_path):
    if name == "signs_of_clamped_zeros":
        pytest.skip("a GPU's maximum and minimum put -0 below 0")
    check_hard_case(name, tmp_path, target)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_data_that_eager_rejects_fails_the_call(target, tmp_path):
    check_data_that_eager_rejects(tmp_path, target)
