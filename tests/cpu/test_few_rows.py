"""A CPU's loops for few rows, few queries and quantised weights."""

import subprocess

import pytest
import safetensors.torch
import torch

from tests.support import few_rows, quantised
from tests.support.building import Function, build, spec
from tests.support.machine import needs, runnable

pytestmark = pytest.mark.slow
LEVELS = [
    *runnable("cpu:x86-64-v3"),
    *(
        pytest.param(x.values[0], marks=[*x.marks, pytest.mark.slow])
        for x in runnable("cpu:x86-64-v2", "cpu:x86-64-v4", "cpu:x86-64-v2+v4")
    ),
]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_products_are_exact(dtype, tmp_path):
    few_rows.check_products(tmp_path, "cpu", dtype, depth=1031, rows=(1, 2, 3, 4, 5))


@pytest.mark.parametrize("target", LEVELS)
@pytest.mark.parametrize("activations", [None, "int8"])
def test_quantised_products_are_exact(activations, target, tmp_path):
    quantised.check_exact(tmp_path, target, None, activations, shapes=[*quantised.SHAPES, (1064, 70)])


@needs("qemu-aarch64", "aarch64-linux-gnu-g++")
@pytest.mark.parametrize("activations", [None, "int8"])
def test_arm_gives_the_same_with_and_without_its_dot_product(activations, tmp_path):
    torch.manual_seed(0)
    layers = [quantised.Coded(136, 33, *coding) for coding in quantised.CODINGS[:5]]
    options = {"quantize": {"weights": "int8", "activations": activations}}
    module, inputs = quantised.SideBySide(layers), [spec("float32", "n", 136)] * len(layers)
    built = build(tmp_path, module, inputs, {"n": 9}, "cpu:aarch64", as_one_file=True, options=options)
    for cpu, count in (("max", 9), ("cortex-a53", 9), ("max", 1)):
        x = quantised.rows_of_integers(count, 136, activations)
        safetensors.torch.save_file({f"x{n}": x.clone() for n in range(len(layers))}, tmp_path / "in.safetensors")
        command = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu, built.runner, "run"]
        subprocess.run([*command, tmp_path / "in.safetensors", tmp_path / "out.safetensors"], check=True)
        results = safetensors.torch.load_file(tmp_path / "out.safetensors")
        assert all(torch.equal(results[str(n)], layer(x)) for n, layer in enumerate(layers)), (cpu, count)


def test_int4_takes_rows_of_any_magnitude(tmp_path):
    torch.manual_seed(0)
    layer = quantised.Coded(64, 20, "int4", 32, False, torch.float32)
    layer.bias.zero_(), layer.codes[:, 3].fill_(2)
    with build(tmp_path, layer, [spec("float32", 1, 64)]).session() as session:
        for factor in (0.0, 2.0**-120, 2.0**-59, 1.0, 2.0**99, 2.0**118):
            x = quantised.rows_of_integers(1, 64, None) * factor
            assert torch.equal(session.run([x])[0], layer(x)), factor
        x[0, 3] = torch.inf
        assert session.run([x])[0].isposinf().all()


def test_every_fp8_code_is_widened_and_rounded_as_in_torch(tmp_path):
    every = torch.arange(256, dtype=torch.uint8).view(quantised.FP8)
    codes = every[every.float().isfinite()].repeat(16, 1).T.contiguous()
    module = Function(lambda w, x, y: (x @ w.codes.float().T, y.to(quantised.FP8).float()), codes=codes)
    values = codes[:, 0].float().sort().values
    between = torch.cat([values, (values[1:] + values[:-1]) / 2, values * 1.01, torch.tensor([464.0, torch.nan])])
    with build(tmp_path, module, [spec("float32", 1, 16), spec("float32", len(between))]).session() as session:
        inputs = [torch.eye(16)[:1], between]
        torch.testing.assert_close(session.run(inputs), list(module(*inputs)), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("precision", [None, "float16"])
def test_a_decoders_layer_matches_eager(precision, tmp_path):
    few_rows.check_layer(tmp_path, "cpu", precision, "halves")


@pytest.mark.parametrize(("dtype", "sizes"), [("float32", (64, 40, 6, 2)), ("bfloat16", (20, 20, 2, 2))])
def test_attention_follows_the_filled_length(dtype, sizes, tmp_path):
    few_rows.check_attention(tmp_path, "cpu", dtype, *sizes)


def test_a_cache_of_halves_is_not_copied(tmp_path):
    module = few_rows.Layer("halves", context=4096)
    built = build(tmp_path, module, module.inputs(1), None, "cpu", "float16", as_one_file=True)
    assert built.plan.metadata["workspace_bytes"] < 1.1 * 2 * module.keys.numel() * 2


def test_any_number_of_threads_gives_the_same_bits(tmp_path):
    module = few_rows.Layer("halves", context=2048)
    built = build(tmp_path, module, module.inputs(1), as_one_file=True, options={"quantize": "int4"})
    inputs = few_rows.random_inputs(module.inputs(1), {})
    results = []
    for threads in (1, 2, 5):
        with built.session(threads) as session:
            results += session.run(inputs)
    assert torch.equal(results[0], results[1]) and torch.equal(results[0], results[2])
