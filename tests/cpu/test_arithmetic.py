import pytest

from tests.support.arithmetic import CHECKS, check_long_sums

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("check", CHECKS)
def test_hard_values(check, tmp_path):
    check(tmp_path, "cpu")


def test_long_sums(tmp_path):
    check_long_sums(tmp_path, "cpu")
