import pytest

from tests.support.machine import NEWEST_GPU_TARGET
from tests.support.zoo import ZOO, check_model


@pytest.mark.parametrize("target", NEWEST_GPU_TARGET)
@pytest.mark.parametrize("name", ZOO)
def test_the_real_model_with_seeded_weights_matches_eager(name, target, tmp_path):
    check_model(name, tmp_path, target, "seeded", "float16", 2e-2)
