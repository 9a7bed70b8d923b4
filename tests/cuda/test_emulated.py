"""sm_80's tensor-core kernels, unchanged but for their PTX instructions, on the CPU."""

import os
import re

import pytest
import torch

from aitbuild.commands import profile, tune
from aitbuild.engine.events import Listener
from aitbuild.kernels.attention import AttentionBlock
from aitbuild.kernels.depthwise import Strip
from aitbuild.kernels.loop import RowLanes
from aitbuild.measure import profiles, tuner
from aitbuild.pipeline import probe_steps
from aitbuild.pipeline.settings import Settings
from tests.support import speech
from tests.support.activations import check_activations
from tests.support.building import ROOT, build, spec
from tests.support.cases import check_case
from tests.support.choosing import all_tilings, name_of, prefer
from tests.support.concatenations import check_concatenations
from tests.support.emulating import emulated
from tests.support.epilogues import SHAPES, check_convolutions, check_epilogues, check_reductions, check_upsampling
from tests.support.excitation import check_excitation, check_squeezing
from tests.support.machine import in_thorough_runs, needs_emulator, needs_nvcc
from tests.support.partitions import (
    check_depthwise,
    check_horizons,
    check_long_orders,
    check_long_rows,
    check_norms_in_one_pass,
)
from tests.support.projects import UserProject
from tests.support.running import assert_matches, eager

pytestmark = [needs_nvcc, needs_emulator, pytest.mark.slow]
A100 = "emulated:sm_80"
# One for each shape, with the fewest stages.
TILINGS = list(
    {(x.rows, x.columns, x.split_k): x for x in sorted(all_tilings(A100, True), key=lambda x: -x.stages)}.values()
)


@pytest.mark.parametrize("tiling", [*TILINGS[::3], *in_thorough_runs(*TILINGS[1::3], *TILINGS[2::3])], ids=name_of)
def test_every_shape_of_tile_is_exact(tiling, tmp_path, monkeypatch):
    served = prefer(monkeypatch, tiling)
    check_epilogues(tmp_path, A100, "float16", 264, 328, batched=False, rows=(1, 65, 257))
    assert served


@pytest.mark.parametrize(("shape", "dtype", "batched"), [(SHAPES[1], "bfloat16", True), (SHAPES[2], "float16", False)])
def test_odd_sizes_are_exact(shape, dtype, batched, tmp_path):
    check_epilogues(tmp_path, A100, dtype, *shape, batched)


def test_two_functions_share_a_cache_that_is_copied_and_saved(tmp_path):
    built, module = speech.build_speech(tmp_path, A100, "float16", layers=1)
    environment = os.environ | {
        "EMULATED_GPU": "sm_80",
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0",
    }
    speech.check_from_c(built, module, tmp_path, 1e-2, ["-fsanitize=address,alignment"], environment)


def test_activations_are_within_a_millionth(tmp_path):
    check_activations(tmp_path, A100)


def test_a_convolution_reads_an_image_before_it_is_doubled(tmp_path):
    check_upsampling(tmp_path, A100, "float16")


@pytest.mark.thorough
def test_the_parts_of_a_concatenation_are_written_in_place(tmp_path):
    check_concatenations(tmp_path, A100, "float16", ((1, 1, 1), (2, 3, 8)))


def test_squeeze_and_excitation(tmp_path):
    check_squeezing(tmp_path / "squeezing", A100, "float16", 88, ((2, 4, 71),))
    check_excitation(tmp_path / "excitation", A100, "float16")


@pytest.mark.thorough
def test_long_scatters_scans_and_sorts_are_exact(tmp_path):
    check_long_orders(tmp_path, A100, 2100)


def test_convolutions_and_reductions_are_exact(tmp_path):
    check_convolutions(tmp_path / "convolutions", A100, "float16")
    check_reductions(tmp_path / "reductions", A100, "float16", 194, 72, rows=(1, 33, 145))


@pytest.mark.parametrize(
    ("name", "candidate"),
    [
        ("attention_masks", AttentionBlock(16, 128)),
        ("attention_head_sizes", AttentionBlock(128, 32)),
        ("long_rows", RowLanes(8)),
    ],
    ids=str,
)
def test_other_candidates_match_eager(name, candidate, tmp_path, monkeypatch):
    served = prefer(monkeypatch, candidate)
    check_case(name, tmp_path, A100, "float16" if isinstance(candidate, AttentionBlock) else None)
    assert served


def test_long_rows_are_reduced_in_parts(tmp_path):
    check_long_rows(tmp_path, A100, "float16")


def test_a_norms_statistics_take_one_pass(tmp_path):
    assert check_norms_in_one_pass(tmp_path, A100, None) == 5


@pytest.mark.parametrize(
    ("pixels", "dtype"), [(4, "float16"), *in_thorough_runs((1, "float16"), (2, "float32"), (7, "bfloat16"))]
)
def test_strips_of_pixels_are_exact(pixels, dtype, tmp_path, monkeypatch):
    served = prefer(monkeypatch, Strip(pixels))
    check_depthwise(tmp_path, A100, dtype)
    assert served


def test_attention_stops_at_the_last_visible_key(tmp_path):
    check_horizons(tmp_path, A100)


@pytest.mark.parametrize(("rows", "kind", "kernels"), [(32, "matmul", 2), (16, "streaming", 3)])
def test_tuning_and_profiling_take_the_gpus_path(rows, kind, kernels, tmp_path, monkeypatch):
    """The probe's graphs, sessions and copies, under AddressSanitizer."""
    monkeypatch.setattr(Settings, "job", lambda self, real=Settings.job: emulated(real(self)))
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=":")  # for SCons to find the emulating toolchain
    monkeypatch.setattr(tune, "_MOST_TRIED", 2)
    monkeypatch.setattr(tuner, "_MOST_LINES", 2)
    monkeypatch.setattr(profiles, "_SECONDS", 0)
    monkeypatch.setattr(profiles, "_LEAST_LAUNCHES", 6)
    project = UserProject(tmp_path)
    project.manifest |= {
        "target": "sm_80",
        "dims": {"n": {"max": rows, "typical": 9}},
        "options": {"precision": "fp16"},
    }
    project.write()
    settings = Settings(tmp_path / "build.yaml")
    device = probe_steps.Device(["env", "ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0"])
    rankings = tune.tune(settings, device, 600, Listener()).rankings["cuda:sm_80"]
    assert len(rankings) == kernels and all(row.seconds for ranking in rankings for row in ranking.candidates)
    assert "measured_on: an emulated GPU\n" in (tmp_path / "build.lock").read_text()
    [found], _ = profile.profile(settings, device, [], [], None, Listener())
    assert sum(x.launches for x in found.kernels if x.description.startswith(f"{kind} float16")) == 2


def test_float32_modules_between_half_ones(tmp_path):
    layers = [torch.nn.Linear(24, 24) for _ in range(3)]
    layers[1].weight.data *= 1e6
    module = torch.nn.Sequential(layers[0], torch.nn.Sequential(layers[1], torch.nn.LayerNorm(24)), layers[2])
    built = build(tmp_path, module, [spec("float32", 21, 24)], None, A100, "float16", options={"keep_float32": "1"})
    with built.session() as session:
        assert_matches(session.run([x := torch.randn(21, 24)]), eager(module, [x]), 2e-3)
    assert {"mma", "float"} == set(re.findall(r"cuda/matmul_(\w+)", str(built.plan.kernels)))
