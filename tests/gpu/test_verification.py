import pytest

from tests.support import planting
from tests.support.machine import NEWEST_GPU_TARGET


@pytest.mark.parametrize("target", NEWEST_GPU_TARGET)
@pytest.mark.parametrize("where", planting.WHERE)
@pytest.mark.parametrize("kind", planting.KINDS)
def test_a_planted_fault_is_found(kind, where, target, tmp_path, monkeypatch):
    planting.check_planted_fault(kind, where, tmp_path, target, monkeypatch, "float16")
