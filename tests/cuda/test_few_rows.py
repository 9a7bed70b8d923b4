"""CUDA's kernels for few rows and for quantised weights: emulated for sm_80 and sm_89, and compiled for sm_90."""

import pytest
import torch

from aitbuild.kernels.streaming import Stream
from tests.support import few_rows, quantised
from tests.support.building import build, spec
from tests.support.choosing import name_of, prefer
from tests.support.machine import in_thorough_runs, needs_emulator, needs_nvcc
from tests.support.tools import disassemble

pytestmark = [needs_nvcc, needs_emulator, pytest.mark.slow]
A100 = "emulated:sm_80"


@pytest.mark.parametrize(
    ("dtype", "stream"),
    [("bfloat16", Stream(256, 8, 2)), ("float16", Stream(512, 2, 1)), ("float32", Stream(256, 4, 1))],
)
def test_products_are_exact(dtype, stream, tmp_path, monkeypatch):
    served = prefer(monkeypatch, stream)
    built = few_rows.check_products(tmp_path, A100, dtype, depth=1160 if stream.ring == 2 else 328)
    assert served and few_rows.few_launches(built) == 2, name_of(stream)


def test_a_block_takes_many_tiles_in_turn(tmp_path):
    few_rows.check_products(tmp_path, A100, "float16", depth=40, columns=6001, rows=(1, 3))


@pytest.mark.parametrize(
    ("target", "precision", "activations"),
    [
        (A100, "bfloat16", None),
        (A100, "float16", None),
        (A100, None, None),
        (A100, "float16", "int8"),
        ("emulated:sm_89", None, "fp8"),
    ],
)
def test_quantised_products_are_exact(target, precision, activations, tmp_path):
    quantised.check_exact(tmp_path, target, precision, activations)


@pytest.mark.parametrize("rotation", ["halves", "neighbours", *in_thorough_runs("the first half")])
def test_a_decoders_layer_matches_eager(rotation, tmp_path):
    few_rows.check_layer(tmp_path, A100, "float16", rotation)


def test_attention_follows_the_filled_length(tmp_path):
    few_rows.check_attention(tmp_path, A100, "float16", 80, 40, 6, 2)


def test_a_prompt_goes_into_a_cache(tmp_path):
    few_rows.check_scatters(tmp_path, A100)


def test_sm_90_streams_to_the_tensor_cores_and_merges_attention_in_a_cluster(tmp_path):
    module = few_rows.Layer("halves")
    built = build(
        tmp_path,
        module,
        module.inputs(1),
        None,
        "cuda:sm_90",
        "bfloat16",
        as_one_file=True,
        options={"quantize": "int4"},
    )
    functions = disassemble(built.library).split("Function :")[1:]
    assert sum("HMMA" in code and "LDGSTS" in code and "HFMA2" in code for code in functions) == 4
    assert len(functions) == 5 and sum("UCGABAR" in code for code in functions) == 1


@pytest.mark.parametrize(
    ("target", "kind", "instruction"),
    [
        ("cuda:sm_90", "int8", "IGMMA"),
        ("cuda:sm_90", "fp8", "QGMMA"),
        ("cuda:sm_80", "int8", "IMMA"),
        ("cuda:sm_89", "fp8", "QMMA"),
    ],
)
def test_rounded_activations_use_the_8_bit_instructions(target, kind, instruction, tmp_path):
    options = {"quantize": {"weights": kind, "activations": kind}}
    built = build(
        tmp_path,
        torch.nn.Linear(512, 256),
        [spec("float32", 300, 512)],
        None,
        target,
        as_one_file=True,
        options=options,
    )
    code = disassemble(built.library)
    assert instruction in code and "STL" not in code
