"""ROCm's kernels for few rows and for quantised weights, emulated and compiled."""

import pytest

from tests.support import few_rows, quantised
from tests.support.building import build
from tests.support.machine import needs_emulator, needs_hipcc
from tests.support.tools import amd_kernels

pytestmark = [needs_hipcc, needs_emulator, pytest.mark.slow]
MI100, MI200 = "emulated:gfx908", "emulated:gfx90a"


@pytest.mark.parametrize(("target", "dtype"), [(MI100, "bfloat16"), (MI200, "float32")])
def test_products_are_exact(target, dtype, tmp_path):
    assert few_rows.few_launches(few_rows.check_products(tmp_path, target, dtype)) == 2


@pytest.mark.parametrize(("target", "precision"), [(MI200, "float16"), (MI200, None)])
def test_quantised_products_are_exact(target, precision, tmp_path):
    quantised.check_exact(tmp_path, target, precision)


def test_a_decoders_layer_matches_eager(tmp_path):
    few_rows.check_layer(tmp_path, MI100, None, "the first half")


def test_attention_follows_the_filled_length(tmp_path):
    few_rows.check_attention(tmp_path, MI200, "bfloat16", 64, 64, 5, 1)


def test_a_quantised_layer_compiles_for_the_matrix_cores(tmp_path):
    module = few_rows.Layer("halves")
    with few_rows.for_any_weights():
        built = build(
            tmp_path, module, module.inputs(), {"n": 12}, "rocm:gfx90a", "float16", options={"quantize": "int4"}
        )
    kernels = list(amd_kernels(built))
    assert {"streaming", "split_attention", "matmul_mfma"} <= {skeleton for skeleton, _, _ in kernels}
    for skeleton, code, numbers in kernels:
        assert numbers["group_segment_fixed_size"] <= 65536
        assert "v_mfma_f32_16x16x16f16 " in code or skeleton not in ("streaming", "matmul_mfma")
