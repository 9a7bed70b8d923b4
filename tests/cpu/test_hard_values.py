import pytest

from tests.support.hard_values import HARD_CASES, check_data_that_eager_rejects, check_hard_case

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", HARD_CASES)
def test_hard_case_matches_eager(name, tmp_path):
    check_hard_case(name, tmp_path, "cpu")


def test_data_that_eager_rejects_fails_the_call(tmp_path):
    check_data_that_eager_rejects(tmp_path, "cpu")
