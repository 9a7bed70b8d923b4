import pytest
import torch

from aitbuild.kernels.attention import AttentionBlock
from aitbuild.kernels.loop import RowLanes
from aitbuild.kernels.matmul import Blocking
from tests.support.building import Function, build, spec
from tests.support.cases import CASES, check_case
from tests.support.choosing import prefer
from tests.support.epilogues import SHAPES, check_convolutions, check_epilogues, check_reductions
from tests.support.machine import in_thorough_runs, runnable
from tests.support.random_graphs import check_random_model, seeds
from tests.support.running import assert_matches, eager, random_inputs

LEVELS = runnable("cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4")


@pytest.mark.parametrize("name", CASES)
def test_case_matches_eager(name, tmp_path):
    check_case(name, tmp_path, "cpu", None)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["float16", "bfloat16"])
@pytest.mark.parametrize("name", ["matmuls", "tied_and_derived_weights", "reductions", "transformer"])
def test_case_matches_eager_in_half_precision(name, precision, tmp_path):
    check_case(name, tmp_path, "cpu", precision)


@pytest.mark.slow
@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize("name", ["activations", "attention_head_sizes", "transformer"])
def test_case_matches_eager_at_each_instruction_level(name, target, tmp_path):
    check_case(name, tmp_path, target, None)


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize(
    ("columns", "depth", "batched"),
    [
        *((*shape, False) for shape in SHAPES),
        *((*shape, True) for shape in SHAPES[1::2]),
        *in_thorough_runs(*((*shape, True) for shape in SHAPES[::2])),
    ],
)
def test_epilogues_are_exact_and_fused(columns, depth, batched, target, tmp_path):
    launches = check_epilogues(tmp_path, target, "float32", columns, depth, batched)
    assert launches == 1 + batched  # a B that is an input is packed by a kernel of its own


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_epilogues_of_half_models_are_rounded_once(dtype, tmp_path):
    check_epilogues(tmp_path, "cpu", dtype, 130, 65, batched=False)


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize(("columns", "depth"), [(130, 65), (600, 40)])
def test_epilogue_reductions_are_exact_and_reproducible(columns, depth, target, tmp_path):
    check_reductions(tmp_path, target, "float32", columns, depth)


@pytest.mark.parametrize("target", LEVELS)
def test_convolutions_are_exact_and_fused(target, tmp_path):
    check_convolutions(tmp_path, target, "float32")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*seeds(40)[:24], *in_thorough_runs(*seeds(40)[24:])])
def test_random_graph_matches_eager(seed, tmp_path):
    check_random_model(seed, tmp_path, "cpu")


@pytest.mark.slow
@pytest.mark.parametrize(
    "blocking", [Blocking(48, 512, 128), Blocking(288, 256, 256), Blocking(288, 512, 512)], ids=str
)
def test_other_blockings_are_exact(blocking, tmp_path, monkeypatch):
    served = prefer(monkeypatch, blocking)
    check_epilogues(tmp_path / "epilogues", "cpu", "float16", 1100, 1030, False, rows=(1, 49, 289, 600))
    check_reductions(tmp_path / "reductions", "cpu", "float32", 1100, 40, rows=(1, 49, 289, 600))
    check_convolutions(tmp_path / "convolutions", "cpu", "float32", ((1, 1, 1), (3, 16, 23)))
    assert served


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "candidate"),
    [
        ("attention_masks", AttentionBlock(48, 64)),
        ("attention_head_sizes", AttentionBlock(144, 256)),
        ("long_rows", RowLanes(64)),
    ],
    ids=str,
)
def test_other_candidates_match_eager(name, candidate, tmp_path, monkeypatch):
    served = prefer(monkeypatch, candidate)
    check_case(name, tmp_path, "cpu", None)
    assert served


def _with_small_weights(w, image):
    features = torch.nn.functional.conv2d(image, w.stem, stride=2, padding=1).relu()
    return torch.nn.functional.conv2d(features, w.wider).clamp(0, 6)


def test_small_weights_give_the_bits_of_the_general_loop(tmp_path):
    """With many threads there are too few rows for each, and the general loop takes over."""
    module = Function(_with_small_weights, stem=torch.randn(24, 3, 3, 3) / 4, wider=torch.randn(141, 24, 1, 1) / 4)
    inputs = [spec("float32", 1, 3, "height", 14)]
    built = build(tmp_path, module, inputs, {"height": 80}, as_one_file=True)
    assert built.plan.kernels["kernels"].text.count("matmul_with_small_weights") == 2
    with built.session(threads=1) as alone, built.session(threads=16) as shared:
        for height in (1, 7, 9, 31, 80):
            values = random_inputs(inputs, {"height": height})
            assert_matches(alone.run(values), eager(module, values), 1e-5, f"at {height}")
            assert all(map(torch.equal, alone.run(values), shared.run(values)))
