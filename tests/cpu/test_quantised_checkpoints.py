"""Models and checkpoints that come quantised keep their codes. Any other scheme is refused by name."""

import shutil
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from torch import nn

import aitbuild
from aitbuild.formats.quantisation_report import read_report
from aitbuild.frontend.quantising.checkpoints import read_quantised
from aitbuild.pipeline.settings import Settings
from tests.support import checkpoints
from tests.support.building import ROOT, Function, build, export_named_model, finish, spec
from tests.support.running import error_of

pytestmark = pytest.mark.slow
FORMATS = {
    "gptq": "int4/16+zeros",
    "gptq-act-order": "int4/16+zeros",
    "gptq-8": "int8/16+zeros",
    "awq": "int4/16+zeros",
    "compressed-int4": "int4/16",
    "compressed-int4-zeros": "int4/16+zeros",
    "compressed-int8": "int8",
    "compressed-fp8": "fp8/16",
    "fp8": "fp8/16",
}
ROWS = [spec("float32", 5, 256)]


def exported(folder, name, **changes):
    shutil.copytree(ROOT / "tests/checkpoints" / name, folder / "checkpoint")
    if changes:
        checkpoints.edit_config(folder / "checkpoint", quantization_config=changes)
    model, inputs = {"huggingface": "checkpoint", "class": "AutoModelForCausalLM"}, {"input_ids": spec("int64", 1, 7)}
    return export_named_model(Settings(checkpoints.write_project(folder, model, inputs)))


def report_of(built):
    return read_report(next(built.work.parents[1].rglob("quantisation.json")))


@pytest.mark.parametrize("name", FORMATS)
def test_a_checkpoint_gives_what_its_own_library_gives(name, tmp_path):
    built = finish(exported(tmp_path, name), as_one_file=True)
    expected = safetensors.torch.load_file(tmp_path / "checkpoint/expected.safetensors")
    assert error_of(built.load()(expected["input_ids"])["logits"], expected["logits"]) < 1e-5
    assert (report_of(built).matrices, report_of(built).expanded) == ({FORMATS[name]: 7}, [])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "the method 'bitsandbytes'"),
        ({"quant_method": "mxfp4"}, "the method 'mxfp4'"),
        ({"quant_method": "gptq", "bits": 3}, "the method 'gptq' and 3 bits"),
        ({"quant_method": "gptq", "bits": 4, "checkpoint_format": "marlin"}, "the layout 'marlin'"),
        ({"quant_method": "awq", "bits": 4, "version": "gemv"}, "the layout 'gemv'"),
        ({"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"}, "format 'nvfp4-pack-quantized'"),
        (
            {"quant_method": "gptq", "bits": 8, "group_size": 16},
            r"a layout of model.layers.0.\w+.\w+ that does not fit",
        ),
        ({"quant_method": "awq", "bits": 4, "group_size": 16}, r"a layout of model.layers.0.\w+.\w+ that does not fit"),
    ],
)
def test_another_scheme_is_refused_by_name(settings, message, tmp_path):
    with pytest.raises(aitbuild.Error, match=message):
        exported(tmp_path, "gptq", **settings)


def _nibbles(w, x):
    codes = torch.stack([w.packed & 15, w.packed >> 4], -1).flatten(1).to(torch.int8) - 8
    return x @ (codes.float().view(64, -1, 64) * w.scales[..., None]).flatten(1).T


@pytest.mark.parametrize(
    ("function", "coding"),
    [
        (lambda w, x: nn.functional.linear(x, w.bytes.float() * w.scales[:, :1]), "int8"),
        (lambda w, x: nn.functional.linear(x, w.bytes.to(x.dtype)) * w.scales[:, 0], "int8"),
        (lambda w, x: x @ ((w.unsigned.T.float() - 128) / 50), "int8"),
        (lambda w, x: x @ (w.scales[:, :1] * (w.unsigned.int() - w.unsigned[:, :1])).T, "int8+zeros"),
        (lambda w, x: x @ (w.floats.to(x.dtype) * w.scales.repeat_interleave(64, 1)).T, "fp8/64"),
        (_nibbles, "int4/64"),
    ],
)
def test_a_models_own_arithmetic_keeps_its_codes(function, coding, tmp_path):
    torch.manual_seed(0)
    unsigned = torch.randint(0, 256, (64, 256), dtype=torch.uint8)
    weights = {"unsigned": unsigned, "bytes": unsigned.view(torch.int8).clone(), "packed": unsigned[:, :128].clone()}
    module = Function(
        function, **weights, floats=torch.randn(64, 256).to(torch.float8_e4m3fn), scales=torch.rand(64, 4)
    )
    built = build(tmp_path, module, ROWS, verifies=True)
    assert all(row.passed for row in built.verification) and report_of(built).matrices == {coding: 1}
    assert built.plan.metadata["weight_bytes"] < 64 * 256 * (0.6 if "int4" in coding else 1.1)


def test_codes_that_no_kernel_can_read_are_named(tmp_path):
    codes = torch.randint(-128, 128, (64, 256), dtype=torch.int8)
    module = Function(lambda w, x: x @ (w.codes.float() * w.scales).T, codes=codes, scales=torch.rand(256))
    built = build(tmp_path, module, ROWS, verifies=True)
    assert all(row.passed for row in built.verification) and report_of(built).expanded == ["weights.codes"]


@pytest.mark.parametrize(
    ("config", "coding"),
    [
        ("Int8WeightOnlyConfig()", "int8"),
        ("IntxWeightOnlyConfig(torch.int4, PerGroup(32))", "int4/32"),
        ("Float8WeightOnlyConfig()", "fp8"),
        ("Int8DynamicActivationInt8WeightConfig()", "int8"),
    ],
)
def test_torchao(config, coding, tmp_path):
    quantization = pytest.importorskip("torchao.quantization")
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(256, 64))
    quantization.quantize_(module, eval(config, {"torch": torch, **vars(quantization)}))
    built = build(tmp_path, module, ROWS, verifies=True)
    assert all(row.passed for row in built.verification) and report_of(built).matrices == {coding: 1}
    assert built.plan.metadata["weight_bytes"] < 64 * 256 * (0.7 if "int4" in coding else 1.1)


def _signed_product(w, x):
    return torch._int_mm(x, w.codes.T).float() * w.scales


def _unsigned_product(w, x, zero=128):
    """As torchao writes it on a CPU with VNNI."""
    sums = torch._int_mm((x.int() + 128).to(torch.uint8), w.codes.T)
    return (sums - w.codes.T.sum(0, keepdim=True, dtype=torch.int32) * zero).float() * w.scales


@pytest.mark.parametrize(
    ("function", "matrices", "expanded"),
    [
        (_signed_product, {"int8": 1}, []),
        (_unsigned_product, {"int8": 1}, []),
        (lambda w, x: _unsigned_product(w, x, zero=127), {}, ["weights.codes"]),
    ],
)
def test_a_product_of_bytes_keeps_its_codes_or_is_named(function, matrices, expanded, tmp_path):
    torch.manual_seed(0)
    codes, x = (torch.randint(-128, 128, (rows, 256), dtype=torch.int8) for rows in (64, 5))
    scales = torch.rand(64)
    built = build(tmp_path, Function(function, codes=codes, scales=scales), [spec("int8", 5, 256)], verifies=True)
    assert (report_of(built).matrices, report_of(built).expanded) == (matrices, expanded)
    assert error_of(built.load()(x), function(SimpleNamespace(codes=codes, scales=scales), x)) < 1e-6


@pytest.mark.parametrize("is_per_channel", [True, False])
def test_pt2e(is_per_channel, tmp_path):
    pt2e = pytest.importorskip("torchao.quantization.pt2e.quantize_pt2e")
    from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

    torch.manual_seed(0)
    x, quantizer = torch.randn(5, 256), XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel))
    prepared = pt2e.prepare_pt2e(
        torch.export.export(nn.Sequential(nn.Linear(256, 64)).eval(), (x,)).module(), quantizer
    )
    prepared(x)
    torch.export.save(torch.export.export(converted := pt2e.convert_pt2e(prepared), (x,)), tmp_path / "net.pt2")
    built = finish(export_named_model(Settings(checkpoints.write_project(tmp_path, {"exported": "net.pt2"}, {}))), True)
    assert report_of(built).matrices == {"int8": 1} and built.plan.metadata["weight_bytes"] < 1.1 * 64 * 256
    assert error_of(built.load()(x), converted(x).detach()) < 2e-3


@pytest.mark.parametrize(("block", "scales"), [([128, 128], (2, 2)), ([64, 128], (2, 2)), (None, (16, 8))])
def test_scales_that_do_not_fit_the_configs_blocks_are_refused(block, scales, tmp_path):
    tensors = {"a.weight": torch.ones(128, 128).to(torch.float8_e4m3fn), "a.weight_scale_inv": torch.ones(scales)}
    safetensors.torch.save_file(tensors, file := tmp_path / "model.safetensors")
    with pytest.raises(aitbuild.UsageError, match=r"layout of a that does not fit its config\.json .* have scales"):
        read_quantised([file], {"quant_method": "fp8", "weight_block_size": block}, torch.float32, "here")
