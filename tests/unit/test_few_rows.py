"""What a GPU's schedule for few rows fuses, and what it must leave apart."""

import importlib.util

import pytest
import torch
import transformers
from torch.nn import functional

from aitbuild.pipeline import plan_step
from tests.support.building import ROOT, Function, export, spec
from tests.support.few_rows import ROTATIONS, Layer, for_any_weights

SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}


def schedules(folder, module, inputs, dims=None, target="cuda:sm_90", **options):
    """The kinds of each schedule's kernels; the general one comes first."""
    job = export(folder, module, inputs, dims, target, options={"precision": "bfloat16", **options})
    with for_any_weights():
        program = plan_step.lowered(job, job.targets[0].target)
    return [[kernel.spec.words()[0] for kernel in function.schedule.kernels] for function in program.schedules]


@pytest.mark.parametrize("rotation", ROTATIONS)
@pytest.mark.parametrize(("target", "quantize"), [("cuda:sm_90", None), ("rocm:gfx908", "int4")])
def test_a_layer_takes_five_launches(rotation, target, quantize, tmp_path):
    module = Layer(rotation)
    general, few = schedules(tmp_path, module, module.inputs(), {"n": 64}, target, quantize=quantize)
    assert few == ["streaming", "split", "streaming", "streaming", "streaming"]
    assert not {"streaming", "split"} & {*general}


@pytest.mark.parametrize(("family", "launches"), [("Llama", 5), ("Qwen2", 5), ("Phi3", 5)])
@pytest.mark.parametrize("count", [1, "n"])
def test_so_does_a_layer_of_transformers(family, launches, count, tmp_path):
    location = importlib.util.spec_from_file_location("generate", ROOT / "benchmarks/hand_written/model.py")
    location.loader.exec_module(example := importlib.util.module_from_spec(location))
    config = getattr(transformers, f"{family}Config")(num_hidden_layers=2, vocab_size=50, pad_token_id=0, **SMALL)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "checkpoint")
    module = example.Generator(str(tmp_path / "checkpoint"))
    *_, few = schedules(tmp_path, module, [spec("int64", count)], {"n": 64} if count == "n" else None)
    first, second = (number for number, kind in enumerate(few) if kind == "split")
    assert second - first == launches


def test_a_model_that_is_never_called_with_few_rows_has_one_schedule(tmp_path):
    module, inputs = torch.nn.Linear(64, 64), [spec("bfloat16", "n", 64)]
    assert schedules(tmp_path, module.bfloat16(), inputs, {"n": {"max": 99, "typical": 64}}) == [["matmul"]]
    assert schedules(tmp_path, module.bfloat16(), inputs, {"n": 99}) == [["matmul"], ["streaming"]]
    assert schedules(tmp_path, module.bfloat16(), inputs, {"n": 16}) == [["streaming"]]


@pytest.mark.parametrize(
    ("function", "kinds"),
    [
        (lambda w, x: (y := x @ w.a) + y.roll(1, -1), ["streaming", "pointwise"]),  # whose columns form no pairs
        (lambda w, x: (y := x @ w.a) + y.flip(0), ["streaming", "pointwise"]),
        (lambda w, x: (x @ w.a) * (x @ w.b).flip(-1), ["streaming", "streaming"]),
        (
            lambda w, x: (y := functional.rms_norm(x, [64])) @ w.a + y,
            ["reduction", "streaming"],
        ),  # it reads other blocks' rows
        (lambda w, x: functional.rms_norm(x, [4, 64]) @ w.a, ["reduction", "streaming"]),
    ],
)
def test_what_one_kernel_cannot_do_stays_apart(function, kinds, tmp_path):
    module = Function(function, a=torch.randn(64, 64), b=torch.randn(64, 64)).bfloat16()
    assert schedules(tmp_path, module, [spec("bfloat16", 4, 64)]) == [kinds]


def test_a_matmul_of_many_slices_stays_one_kernel(tmp_path):
    def layers(w, x, condition):
        for shift in (condition @ w.shifts).split(64, 1):
            x = (x @ w.layer).relu() + shift
        return x

    module = Function(layers, shifts=torch.ones(64, 6 * 64), layer=torch.ones(64, 64))
    [kinds] = schedules(tmp_path, module, [spec("float32", 100, 64), spec("float32", 1, 64)])
    assert kinds.count("streaming") == 1


def test_an_epilogue_stores_no_float32_copy_for_a_norm(tmp_path):
    def layer(w, x):
        wide = (x := x + x @ w.layer).float()
        return x, (wide * wide.pow(2).mean(-1, keepdim=True).rsqrt()).half()

    module = Function(layer, layer=torch.ones(64, 64).half())
    job = export(tmp_path, module, [spec("float16", 100, 64)], None, "cuda:sm_90")
    kernels = plan_step.lowered(job, job.targets[0].target).functions[0].schedule.kernels
    assert {node.dtype.name for kernel in kernels for node in kernel.spec.written} == {"float16"}
