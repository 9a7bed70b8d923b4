import pytest

from tests.support.zoo import ZOO, check_model


@pytest.mark.slow
@pytest.mark.parametrize("name", ZOO)
def test_a_small_configuration_matches_eager(name, tmp_path):
    check_model(name, tmp_path, "cpu", "small")


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ZOO)
def test_the_real_model_matches_eager(name, tmp_path):
    is_mirrored = name not in ("mobilenet_v2", "convnext")  # some mirrors of the hub lack these two
    check_model(name, tmp_path, "cpu", "pretrained" if is_mirrored else "seeded")
