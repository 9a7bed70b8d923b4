import importlib.util
from pathlib import Path

import pytest

from aitbuild.backends.table import backend_for
from aitbuild.formats.dtypes import BY_NAME
from aitbuild.kernels.attention import AttentionBlock
from aitbuild.kernels.depthwise import Strip
from aitbuild.kernels.loop import RowLanes
from aitbuild.manifest.target import with_cutlass
from aitbuild.toolchain.machine import resolve_target
from tests.support.activations import check_activations
from tests.support.cases import CASES, check_case
from tests.support.choosing import all_tilings, backend_of, name_of, prefer
from tests.support.concatenations import check_concatenations
from tests.support.epilogues import (
    ROWS,
    SHAPES,
    check_convolutions,
    check_epilogues,
    check_reductions,
    check_upsampling,
)
from tests.support.excitation import check_excitation, check_squeezing
from tests.support.large_heads import check_large_heads
from tests.support.machine import GPU_TARGETS, NEWEST_GPU_TARGET
from tests.support.partitions import (
    check_depthwise,
    check_horizons,
    check_long_orders,
    check_long_rows,
    check_norms_in_one_pass,
)
from tests.support.random_graphs import check_random_model, seeds

PRECISIONS = [(name, x) for name, case in CASES.items() for x in (None, "float16", "bfloat16") if case.halves or not x]
TILINGS = [
    pytest.param(
        target.values[0], dtype, tiling, marks=target.marks, id=f"{target.values[0]}-{dtype}-{name_of(tiling)}"
    )
    for target in GPU_TARGETS
    for dtype, is_half in (("float16", True), ("float32", False))
    for tiling in all_tilings(target.values[0], is_half)
]


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("name", "precision"), PRECISIONS)
def test_case_matches_eager(name, precision, target, tmp_path):
    check_case(name, tmp_path, target, precision)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(("columns", "depth"), SHAPES)
def test_epilogues_are_exact_and_fused(columns, depth, batched, dtype, target, tmp_path):
    launches = check_epilogues(tmp_path, target, dtype, columns, depth, batched)
    pads_a = depth % backend_of(target).capabilities.unit(BY_NAME[dtype]).row_alignment != 0
    assert launches == 1 + batched + pads_a


@pytest.mark.parametrize(("target", "dtype", "tiling"), TILINGS)
@pytest.mark.parametrize(("columns", "depth", "batched"), [(264, 712, False), (194, 72, True)])
def test_every_tiling_is_exact(columns, depth, batched, target, dtype, tiling, tmp_path, monkeypatch):
    prefer(monkeypatch, tiling)
    check_epilogues(tmp_path, target, dtype, columns, depth, batched, rows=(*ROWS, 20_001))  # many tiles for each block


@pytest.mark.parametrize(("target", "dtype", "tiling"), TILINGS)
def test_every_tiling_convolves_and_reduces_exactly(target, dtype, tiling, tmp_path, monkeypatch):
    prefer(monkeypatch, tiling)
    check_convolutions(tmp_path / "convolutions", target, dtype, ((1, 1, 1), (2, 9, 7), (8, 70, 61)))
    if tiling.unit == "wgmma":  # with these channels, TMA reads the patches
        built = check_convolutions(tmp_path / "wide", target, dtype, ((1, 1, 1), (2, 9, 7), (5, 70, 61)), channels=192)
        assert "kHasWindows = false" not in str(built.plan.kernels)
    check_reductions(tmp_path / "reductions", target, dtype, 194, 72, rows=(*ROWS, 20_001))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("number", [0, -1])
@pytest.mark.parametrize(("columns", "depth", "dtype"), [(264, 712, "float16"), (200, 72, "bfloat16")])
def test_cutlass_is_exact_with_our_epilogues(columns, depth, dtype, number, target, tmp_path, monkeypatch):
    spec = resolve_target(target, Path()).spec
    if spec.kind != "cuda" or not importlib.util.find_spec("cutlass_library"):
        pytest.skip("CUTLASS needs CUDA, and the extra aitbuild[cutlass]")
    served = prefer(monkeypatch, backend_for(with_cutlass(spec)).capabilities.half_unit.tilings.cutlass[number])
    check_epilogues(tmp_path, target, dtype, columns, depth, False, (*ROWS, 20_001), options={"cutlass": True})
    assert served


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("name", "candidate"),
    [("attention_masks", AttentionBlock(*sizes)) for sizes in ((16, 128), (32, 32), (128, 64))]
    + [
        (name, AttentionBlock(*sizes, "wgmma"))
        for name in ("attention_masks", "attention_head_sizes", "attention_over_fixed_keys")
        for sizes in ((64, 128), (128, 64), (128, 128))
    ]
    + [("reductions", RowLanes(lanes)) for lanes in (4, 32, 512)],
    ids=str,
)
def test_other_candidates_match_eager(name, candidate, target, tmp_path, monkeypatch):
    if getattr(candidate, "unit", "") == "wgmma" and target != "cuda:sm_90":
        pytest.skip("only sm_90 has wgmma")
    prefer(monkeypatch, candidate)
    check_case(name, tmp_path, target, "float16")


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("precision", [None, "float16"])
def test_long_rows_are_reduced_in_parts(precision, target, tmp_path):
    check_long_rows(tmp_path, target, precision, ((1, 1), (17, 5), (20_003, 70), (300_001, 1200)))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_convolution_reads_an_image_before_it_is_doubled(target, tmp_path):
    check_upsampling(tmp_path, target, "float16")


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("precision", [None, "float16"])
def test_the_parts_of_a_concatenation_are_written_in_place(precision, target, tmp_path):
    check_concatenations(tmp_path, target, precision, ((1, 1, 1), (2, 3, 8), (3, 70, 61)))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("precision", "channels", "sizes"),
    [("float16", 88, ((2, 9, 71),)), ("float16", 1048, ((3, 7, 7),)), (None, 141, ((1, 1, 1), (2, 3, 8), (3, 70, 61)))],
)
def test_a_depthwise_convolution_begins_its_reductions(precision, channels, sizes, target, tmp_path):
    check_squeezing(tmp_path, target, precision, channels, sizes)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("precision", [None, "float16", "bfloat16"])
def test_a_gate_moves_into_the_weights(precision, target, tmp_path):
    check_excitation(tmp_path, target, precision, ((1, 16, 16), (2, 17, 19), (3, 70, 61)))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_long_scatters_scans_and_sorts_are_exact(target, tmp_path):
    check_long_orders(tmp_path, target, 20_001)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_a_norms_statistics_take_one_pass(target, tmp_path):
    check_norms_in_one_pass(tmp_path, target, None)


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(("pixels", "dtype"), [(2, "float32"), (4, "float16"), (7, "bfloat16")])
def test_strips_of_pixels_are_exact(pixels, dtype, target, tmp_path, monkeypatch):
    served = prefer(monkeypatch, Strip(pixels))
    check_depthwise(tmp_path, target, dtype, ((1, 1, 1), (2, 3, 8), (3, 70, 61)))
    assert served


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize("block", [AttentionBlock(16, 32), AttentionBlock(128, 128, "wgmma"), None], ids=str)
def test_attention_stops_at_the_last_visible_key(block, target, tmp_path, monkeypatch):
    prefer(monkeypatch, block)
    check_horizons(tmp_path, target, ((1, 1, 1), (2, 70, 33), (2, 300, 300), (5, 130, 30_000)))


@pytest.mark.parametrize("target", GPU_TARGETS)
@pytest.mark.parametrize(
    ("precision", "block"),
    [("float16", None), ("bfloat16", AttentionBlock(128, 32, "wgmma")), ("float16", AttentionBlock(64, 32))],
    ids=str,
)
def test_attention_with_large_heads(precision, block, target, tmp_path, monkeypatch):
    prefer(monkeypatch, block)
    check_large_heads(tmp_path, target, precision, ((1, 1), (70, 33), (150, 300), (8191, 77)))


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_activations_are_within_a_millionth(target, tmp_path):
    check_activations(tmp_path, target)


@pytest.mark.parametrize("seed", seeds(200))
@pytest.mark.parametrize("newest", NEWEST_GPU_TARGET)
def test_random_graph_matches_eager(seed, newest, tmp_path):
    target = GPU_TARGETS[seed % len(GPU_TARGETS)].values[0] if seed else newest
    check_random_model(seed, tmp_path, target, "float16" if seed % 3 else None)
