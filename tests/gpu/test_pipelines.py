"""Sizes from data, control flow, signals, random numbers and custom operators. tests/vision has the detectors."""

import pytest

import aitbuild
from tests.support import products, randomness
from tests.support.building import ROOT
from tests.support.machine import GPU_TARGETS, NEWEST_GPU_TARGET
from tests.support.pipelines import PIPELINES, check_pipeline


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_matches_eager(name, target, tmp_path):
    check_pipeline(name, tmp_path, target)


@pytest.mark.parametrize("target", NEWEST_GPU_TARGET)
@pytest.mark.parametrize("check", [products.check_diffusion, products.check_listener, products.check_stream])
def test_a_product_matches_eager(check, target, tmp_path):
    check(tmp_path, target)


@pytest.mark.parametrize("target", NEWEST_GPU_TARGET)
def test_draws_have_their_distributions_and_follow_the_seed(target, tmp_path):
    randomness.check_seeds(randomness.build_draws(tmp_path, target).load())


@pytest.mark.parametrize("target", NEWEST_GPU_TARGET)
def test_the_linked_operator_is_verified(target, tmp_path):
    [artifact] = aitbuild.build(ROOT / "examples/snake/build.yaml", target, build_dir=tmp_path)
    assert {row.verdict for row in artifact.verification} == {"ok"}
