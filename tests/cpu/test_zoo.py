import pytest

from tests.support.machine import in_thorough_runs
from tests.support.zoo import ZOO, build_as_users_do, build_in_this_process, check_model


@pytest.mark.slow
@pytest.mark.parametrize("build", [build_in_this_process, *in_thorough_runs(build_as_users_do)])
@pytest.mark.parametrize("name", ZOO)
def test_a_small_configuration_matches_eager(name, build, tmp_path):
    check_model(name, tmp_path, "cpu", "small", build=build)


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ZOO)
def test_the_real_model_matches_eager(name, tmp_path):
    is_mirrored = name not in ("mobilenet_v2", "convnext")  # some mirrors of the hub lack these two
    check_model(name, tmp_path, "cpu", "pretrained" if is_mirrored else "seeded")


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["smollm2", "distilgpt2"])
def test_a_real_decoder_matches_eager_in_float16(name, tmp_path):
    """Unlike seeded weights, theirs give a few very large activations."""
    check_model(name, tmp_path, "cpu", "pretrained", "float16", 2e-2)
