import pytest

from tests.support.arithmetic import CHECKS, check_long_sums
from tests.support.machine import GPU_TARGETS


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("check", CHECKS)
def test_hard_values(check, target, tmp_path):
    check(tmp_path, target)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("precision", [None, "float16"])
def test_long_sums(precision, target, tmp_path):
    check_long_sums(tmp_path, target, precision=precision)
