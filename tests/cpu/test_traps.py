"""Ways in which torch.export gives a wrong program with no error. Each ends in the right result or a refusal."""

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn
from torch.nn import functional as F

import aitbuild
from aitbuild.measure.verify import compare_with_reference
from aitbuild.pipeline.settings import Settings
from examples.zoo.models import UNet
from tests.support.building import Function, build, export, export_named_model, finish, spec
from tests.support.running import error_of
from tests.support.zoo import ZOO, seeded_checkpoint

pytestmark = pytest.mark.slow


def from_manifest(folder, text, builds=True):
    (folder / "build.yaml").write_text(f"name: model\ntarget: cpu\n{text}")
    job = export_named_model(Settings(folder / "build.yaml", verify=False))
    return finish(job, as_one_file=True).load() if builds else None


class Difference(nn.Module):
    def forward(self, a, b):
        return a - 2 * b


def test_inputs_that_look_alike_stay_apart(tmp_path):
    model = build(tmp_path, Difference(), [spec("int64", 2, values=(1, 1))] * 2).load()
    assert model(torch.tensor([5, 7]), torch.tensor([1, 2])).tolist() == [3, 3]


def test_a_program_exported_with_one_tensor_for_two_inputs_is_refused(tmp_path):
    torch.export.save(torch.export.export(Difference(), (torch.ones(2),) * 2), tmp_path / "model.pt2")
    with pytest.raises(aitbuild.Error, match="one tensor was the example for both 'a' and 'b'"):
        from_manifest(tmp_path, "model: {exported: model.pt2}")


def test_dims_with_few_sizes_are_neither_frozen_nor_merged(tmp_path):
    module = Function(lambda w, x: x.sum(0) * x.shape[1] + x.shape[0])
    model = build(tmp_path, module, [spec("float32", "a", "b")], {"a": 2, "b": 2}).load()
    for shape in ((1, 1), (1, 2), (2, 1), (2, 2)):
        assert torch.equal(model(torch.ones(shape)), module(torch.ones(shape)))


def test_a_dim_that_the_model_freezes_or_limits_is_refused(tmp_path):
    with pytest.raises(aitbuild.Error, match="needs n == 3"):
        export(tmp_path, Function(lambda w, x: x + w.bias, bias=torch.ones(3)), [spec("float32", "n")], {"n": 9})
    bert = transformers.BertModel(transformers.BertConfig(hidden_size=24, num_hidden_layers=1, intermediate_size=8))
    with pytest.raises(aitbuild.Error, match=r"dims\.seq: .* false when seq is 513"):
        export(tmp_path, bert, {"input_ids": spec("int64", 1, "seq")}, {"seq": 1024})


@pytest.mark.parametrize("has_samples", [False, True])
@pytest.mark.parametrize(
    "function",
    [lambda w, x: x * 2 if x.shape[0] == 1 else x, lambda w, x: x - x.mean(1, True) if x.shape[1] > 1 else x],
)
def test_a_branch_on_a_size_of_one_gets_a_path(function, has_samples, tmp_path):
    safetensors.torch.save_file({"x0": torch.rand(6, 6)}, tmp_path / "sample.safetensors")
    verify = {"inputs": ["sample.safetensors"] * has_samples}
    inputs = [spec("float32", "a", "b")]
    model = build(tmp_path, Function(function), inputs, {"a": 9, "b": 9}, as_one_file=True, verify=verify).load()
    for x in map(torch.rand, [(1, 1), (1, 9), (9, 1), (2, 2)]):
        torch.testing.assert_close(model(x), function(None, x))


@pytest.mark.parametrize(("function", "most"), [(lambda w, x: x[:2].sum(0), 9), (lambda w, x: x[1:].sum(0), 2)])
def test_a_slice_whose_length_tracing_fixes_is_right(function, most, tmp_path):
    model = build(tmp_path, Function(function), [spec("float32", "n", 3)], {"n": most}).load()
    for x in (torch.ones(2, 3)[:1], torch.ones(most, 3)):
        assert torch.equal(model(x), function(None, x))


def test_a_unets_divisibility_is_enforced_under_the_manifests_names(tmp_path):
    inputs, free, even = [spec("float32", 1, 3, "rows", "columns")], {"min": 8, "max": 32}, {"multiple_of": 2}
    with pytest.raises(aitbuild.Error, match="traced with rows = 10, columns = 9; if it needs other sizes"):
        export(tmp_path, UNet(4, 1), inputs, {"rows": free | even, "columns": free})
    with pytest.raises(aitbuild.Error, match=r"dims\.columns: the model as traced needs .* when columns is 7"):
        export(tmp_path, UNet(4, 1), inputs, {"rows": free | even, "columns": {"min": 7, "max": 8}})
    model = build(tmp_path, UNet(4, 1), inputs, {"rows": free | even, "columns": free | even}, as_one_file=True).load()
    with pytest.raises(aitbuild.Error, match=r"size 9 on axis 3 \(dim 'columns'\)"):
        model(torch.zeros(1, 3, 8, 9))


def tied():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9), Function(lambda w, x: x * w.scale))
    model[1].weight = model[0].weight
    model[2].weights.register_buffer("scale", torch.arange(9.0), persistent=False)
    return model


def test_a_checkpoint_without_an_alias_or_a_transient_buffer_loads_and_one_without_a_weight_does_not(tmp_path):
    manifest = (
        f"model: {{source: '{__file__}:tied', weights: w.safetensors}}\ninputs: {{ids: {{dtype: int64, shape: [3]}}}}"
    )
    table, bias, ids = torch.rand(9, 4), torch.rand(9), torch.tensor([8, 0, 3])
    safetensors.torch.save_file({"0.weight": table, "1.bias": bias}, tmp_path / "w.safetensors")
    assert error_of(from_manifest(tmp_path, manifest)(ids), (table[ids] @ table.T + bias) * torch.arange(9)) < 1e-6
    safetensors.torch.save_file({"0.weight": table}, tmp_path / "w.safetensors")
    with pytest.raises(aitbuild.Error, match=r"1\.bias"):
        from_manifest(tmp_path, manifest, builds=False)


def test_a_checkpoint_whose_keys_transformers_renames_is_loaded_whole(tmp_path):
    folder = seeded_checkpoint(tmp_path / "vit", "ViTForImageClassification", ZOO["vit"].small | {"image_size": 32})
    reference = transformers.ViTForImageClassification.from_pretrained(folder)
    if set(safetensors.torch.load_file(folder / "model.safetensors")) == set(reference.state_dict()):
        pytest.skip("this version of transformers renames none of ViT's keys")
    source = "{huggingface: vit, class: ViTForImageClassification}"
    model = from_manifest(
        tmp_path, f"model: {source}\ninputs: {{pixel_values: {{dtype: float32, shape: [1, 3, 32, 32]}}}}"
    )
    image = torch.randn(1, 3, 32, 32)
    assert error_of(model(image)["logits"], reference(image).logits.detach()) < 1e-5


def in_training():
    return nn.Sequential(nn.Dropout(), nn.BatchNorm1d(4, eps=1e-12)).train()


def test_train_mode_is_left_or_refused(tmp_path):
    x = torch.rand(2, 4)
    inputs = "inputs: {x: {dtype: float32, shape: [2, 4]}}"
    assert torch.equal(from_manifest(tmp_path, f"model: {{source: '{__file__}:in_training'}}\n{inputs}")(x), x)
    torch.export.save(torch.export.export(in_training(), (x,)), tmp_path / "model.pt2")
    with pytest.raises(aitbuild.Error, match="dropout that stays on"):
        from_manifest(tmp_path, "model: {exported: model.pt2}")


def test_a_decoder_saved_in_bfloat16_with_its_cache_on_is_built_as_it_loads(tmp_path):
    config = transformers.GPT2Config(n_embd=24, n_layer=1, vocab_size=50, use_cache=True)
    transformers.GPT2LMHeadModel(config).bfloat16().save_pretrained(tmp_path / "gpt")
    source = "{huggingface: gpt, class: AutoModelForCausalLM}"
    model = from_manifest(tmp_path, f"model: {source}\ninputs: {{input_ids: {{dtype: int64, shape: [1, 5]}}}}")
    ids = torch.tensor([[3, 1, 4, 1, 5]])
    expected = transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "gpt", dtype=torch.float32)(ids).logits.detach()
    assert model.metadata["precision"] == "bfloat16" and list(model(ids)) == ["logits"]
    assert model(ids)["logits"].dtype == torch.bfloat16 and error_of(model(ids)["logits"], expected) < 2e-2


def test_views_do_not_depend_on_the_strides_or_the_device_that_tracing_saw(tmp_path):
    def function(w, x):
        attended = F.scaled_dot_product_attention(*[x.transpose(1, 2)] * 3)  # on a CPU, laid out as `x` is
        image = F.conv2d(x.contiguous(memory_format=torch.channels_last), w.kernel).permute(0, 2, 3, 1)
        return attended.transpose(1, 2).view(-1), image.view(-1), torch.arange(4, device="cpu") + x.to("cpu")

    module, x = Function(function, kernel=torch.rand(5, 3, 1, 2)), torch.rand(2, 3, 2, 4)
    results = build(tmp_path, module, [spec("float32", *x.shape)], as_one_file=True).load()(x)
    assert max(map(error_of, results, module(x))) < 1e-6


@pytest.mark.parametrize("norm", [None, nn.LayerNorm(8)])
def test_transformer_encoder_has_eagers_zeros_at_padded_positions(norm, tmp_path):
    module = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2, norm)
    inputs = {"src": spec("float32", "b", "s", 8), "src_key_padding_mask": spec("bool", "b", "s")}
    built = build(tmp_path, module, inputs, {"b": 3, "s": 5}, as_one_file=True)
    rows = compare_with_reference(built.load(), next(tmp_path.rglob("reference.*")), None)
    assert {row.verdict for row in rows} - {"nothing compared"} == {"ok"}  # some masks hide every position
    x, trailing = torch.randn(2, 4, 8), torch.tensor([[False] * 4, [False, False, True, True]])
    for padding in (trailing, trailing.flip(1)):
        with torch.no_grad():
            expected = module(x, src_key_padding_mask=padding)
        assert error_of(built.load()(x, padding), expected) < 1e-5
        assert (expected[padding] == 0).all() == (padding is trailing)


def test_a_fully_masked_attention_row_gives_zeros(tmp_path):
    module = Function(lambda w, x, keep: F.scaled_dot_product_attention(x, x, x, keep))
    model = build(tmp_path, module, [spec("float32", 1, 2, 8), spec("bool", 2, 2)]).load()
    assert model(torch.ones(1, 2, 8), torch.tensor([[False, False], [True, False]])).sum(-1).tolist() == [[0, 8]]


def test_verification_sees_an_error_in_tiny_results(tmp_path):
    inputs = [spec("float32", 4)]
    built = build(tmp_path / "built", Function(lambda w, x: x * 1e-25), inputs)
    other = export(tmp_path / "other", Function(lambda w, x: x * 1.001e-25), inputs).folders.export
    row, *_ = compare_with_reference(built.load(), other / "reference.safetensors", None)
    assert not row.passed and row.error == pytest.approx(1e-3, rel=0.01)
