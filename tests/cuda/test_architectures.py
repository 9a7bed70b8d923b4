"""Turing and Blackwell: through the real compiler, and emulated."""

import pytest

from tests.support import few_rows, quantised
from tests.support.building import build
from tests.support.cases import build_case, check_case
from tests.support.choosing import all_tilings, name_of, prefer
from tests.support.epilogues import SHAPES, check_convolutions, check_epilogues
from tests.support.machine import in_thorough_runs, needs_emulator, needs_nvcc
from tests.support.tools import disassemble

pytestmark = [needs_nvcc, needs_emulator, pytest.mark.slow]
T4 = "emulated:sm_75"


@pytest.mark.parametrize(
    ("target", "precision", "instructions"),
    [
        ("sm_75", "float16", ["HMMA.1688.F32", "LDSM"]),
        ("sm_120", "bfloat16", ["HMMA.16816.F32.BF16", "LDGSTS", "ACQBULK"]),  # the last waits for the earlier kernel
        *in_thorough_runs(("sm_75", "bfloat16", ["SHFL"]), ("sm_100", "float16", ["HMMA.16816.F32", "ACQBULK"])),
    ],
)
def test_a_transformer_has_native_code(target, precision, instructions, tmp_path):
    _, built = build_case("transformer", tmp_path, target, precision, as_one_file=True)
    code = disassemble(built.library)
    assert f"arch = {target}" in code and all(instruction in code for instruction in instructions)
    assert code.count("STL") <= (4 if target == "sm_75" else 0), "spills"  # Turing's copies go through registers


@pytest.mark.thorough
def test_one_library_holds_a_quantised_layer_for_turing_and_blackwell(tmp_path):
    module, options = few_rows.Layer("halves"), {"quantize": {"weights": "int8", "activations": "int8"}}
    with few_rows.for_any_weights():
        built = build(tmp_path, module, module.inputs(), {"n": 40}, "sm_120+sm_75", "float16", options=options)
    assert built.plan.metadata["target"] == "cuda:sm_75+sm_120"
    assert "IMMA.8816" in disassemble(built.library)


@pytest.mark.parametrize(
    "tiling", [all_tilings(T4, True)[0], *in_thorough_runs(*all_tilings(T4, True)[1:])], ids=name_of
)
def test_turings_tiles_are_exact(tiling, tmp_path, monkeypatch):
    served = prefer(monkeypatch, tiling)
    check_epilogues(tmp_path, T4, "float16", *SHAPES[2], batched=False, rows=(1, 65, 257))
    assert served


@pytest.mark.parametrize(
    ("precision", "activations"), [("bfloat16", None), *in_thorough_runs(("float16", None), ("float16", "int8"))]
)
def test_turings_quantised_products_are_exact(precision, activations, tmp_path):
    quantised.check_exact(tmp_path, T4, precision, activations)


@pytest.mark.thorough
def test_turings_attention_convolutions_and_streams_fit_its_shared_memory(tmp_path):
    check_case("attention_head_sizes", tmp_path / "attention", T4, "float16")
    check_convolutions(tmp_path / "convolutions", T4, "float16")
    few_rows.check_layer(tmp_path / "layer", T4, "float16", "halves")
