import pytest

from tests.support import state
from tests.support.machine import GPU_TARGETS


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("precision", [None, "float16"])
def test_each_session_has_its_own_state_and_can_be_reset(precision, target, tmp_path):
    state.check_state(tmp_path, target, precision)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_cache_is_written_in_place(target, tmp_path):
    state.check_cache(tmp_path, target, "float16")


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_an_input_is_changed_in_place(target, tmp_path):
    state.check_changed_inputs(built := state.build_changing(tmp_path, target))
    state.check_strided_array_is_changed(built)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_failed_call_spoils_the_state(target, tmp_path):
    assert state.check_call_after_a_failure(tmp_path, target)
