"""A library holds the weights that its user meant, or the build says why it cannot."""

import importlib.util
import json
import os
import sys

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import aitbuild
from tests.support.checkpoints import ROWS, edit_config, export, load, save_bert, source, write_project
from tests.support.commands import answer, run

CLASSIFIER = "model = transformers.AutoModelForSequenceClassification.from_pretrained('bert'"
BERT = {"huggingface": "bert"}
needs_peft = pytest.mark.skipif(not importlib.util.find_spec("peft"), reason="peft is not installed")


@pytest.fixture(autouse=True)
def in_the_projects_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))


def with_transformers(folder, body):
    return source(folder, body, "import transformers")


@pytest.mark.parametrize(
    "afterwards",
    [
        "",
        "model = copy.deepcopy(model).double().float()",
        "other = type(model)(model.config); other.load_state_dict(model.state_dict()); model = other",
        "model.classifier.weight = nn.Parameter(model.classifier.weight * 2); model.classifier.bias = None",
        "model.load_state_dict(model.bert.state_dict(prefix='bert.'), strict=False)",
    ],
)
def test_a_source_that_loads_a_checkpoint_with_no_head_is_refused(afterwards, tmp_path):
    save_bert(tmp_path / "bert")
    with pytest.raises(aitbuild.UsageError, match=r"checkpoint bert lacks weights .* random: .*classifier\.weight"):
        export(tmp_path, with_transformers(tmp_path, f"{CLASSIFIER})\n{afterwards}"))


def test_a_head_of_another_size_is_refused(tmp_path):
    save_bert(tmp_path / "bert", "BertForSequenceClassification")
    arguments = {"num_labels": 5, "ignore_mismatched_sizes": True}
    for model in (
        BERT | {"class": "AutoModelForSequenceClassification", "args": arguments},
        with_transformers(tmp_path, f"{CLASSIFIER}, **{arguments})"),
    ):
        with pytest.raises(aitbuild.UsageError, match=r"has other shapes .*: classifier\.bias, classifier\.weight;"):
            export(tmp_path, model)


@pytest.mark.parametrize(
    "filling",
    [
        "model.classifier.load_state_dict(head)",
        "model.load_state_dict({f'classifier.{name}': x for name, x in head.items()}, strict=False)",
        "model.classifier.weight.data.copy_(head['weight']); model.classifier.bias.data.zero_()",
        "model.classifier.weight.data, model.classifier.bias.data = head['weight'], head['bias']",
        "for n in (0, 1): model.classifier.weight.data[n] = head['weight'][n]\nmodel.classifier.bias = None",
    ],
)
def test_a_head_that_the_code_fills_is_kept(filling, tmp_path):
    save_bert(tmp_path / "bert")
    torch.save(head := nn.Linear(8, 2).state_dict(), "head.pt")
    weights = export(tmp_path, with_transformers(tmp_path, f"{CLASSIFIER})\nhead = torch.load('head.pt')\n{filling}"))
    assert torch.equal(weights["classifier.weight"], head["weight"])


def test_a_head_that_is_unused_or_that_weights_fills_is_no_fault(tmp_path):
    base = save_bert(tmp_path / "bert")
    weights = export(tmp_path, with_transformers(tmp_path, f"{CLASSIFIER}).bert"))
    assert torch.equal(weights["pooler.dense.weight"], base.pooler.dense.weight)
    tuned = save_bert(tmp_path / "tuned", "BertForSequenceClassification", seed=2)
    weights = export(tmp_path, with_transformers(tmp_path, f"{CLASSIFIER})") | {"weights": "tuned"})
    assert torch.equal(weights["classifier.weight"], tuned.classifier.weight)


NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.head = nn.Linear(4, 4, bias=False), nn.BatchNorm1d(4), nn.Linear(4, 2)
        self.spare, self.scale = nn.Linear(4, 4), nn.Parameter(torch.tensor(0.07))
        self.register_buffer("mask", torch.ones(2, 2).tril())
        self.angles = nn.Parameter(torch.arange(2.0).sin(), requires_grad=False)

    def forward(self, x):
        return self.head(self.norm(self.first(x))) * self.mask * self.scale + self.angles
"""


def export_net(folder, lines, without="", **further):
    """`saved` is a checkpoint of `Net` with no key that begins with `without`."""
    scope = {"nn": nn, "torch": torch}
    exec(NET, scope)
    whole = {name: (torch.rand(x.shape) + 1).to(x.dtype) for name, x in scope["Net"]().state_dict().items()}
    torch.save(whole, "whole.pt")
    torch.save({name: x for name, x in whole.items() if not (without and name.startswith(without))} | further, "net.pt")
    return export(folder, source(folder, f"model, saved = Net(), torch.load('net.pt')\n{lines}", NET), ROWS), whole


LENIENT = "model.load_state_dict(saved, strict=False)"


@pytest.mark.parametrize(
    ("lines", "without"),
    [
        (LENIENT, "head.weight"),
        (LENIENT, "norm.weight"),
        (LENIENT, "norm.running_var"),
        (LENIENT, "scale"),
        (f"{LENIENT}; model.head = copy.deepcopy(model.head).double().float()", "head.weight"),
        ("model.load_state_dict(model.state_dict() | saved)", "head.weight"),
        ("model.head.load_state_dict({'module.weight': saved['head.weight']}, False)", ""),
        ("model.load_state_dict({f'module.{name}': x for name, x in saved.items()}, False)", "first.weight"),
        (f"model.to('meta').to_empty(device='cpu'); {LENIENT}", "head.weight"),
    ],
)
def test_a_weight_that_a_state_dict_leaves_out_is_refused(lines, without, tmp_path):
    with pytest.raises(aitbuild.UsageError, match=rf"load_state_dict lacks weights .*{without or 'head.weight'}"):
        export_net(tmp_path, lines, without)


@pytest.mark.parametrize(
    ("lines", "without"),
    [
        (LENIENT, ("spare", "mask", "angles", "norm.num_batches_tracked")),
        (f"{LENIENT}; model.load_state_dict(torch.load('whole.pt'))", "head"),
        (f"model.load_state_dict(torch.load('whole.pt')); {LENIENT}", "head"),
        (f"model.head.weight.data.copy_(torch.load('whole.pt')['head.weight']); {LENIENT}", "head.weight"),
    ],
)
def test_a_state_dict_may_leave_out_what_is_unused_computed_or_filled_elsewhere(lines, without, tmp_path):
    weights, whole = export_net(tmp_path, lines, without)
    assert torch.equal(weights["head.weight"], whole["head.weight"])


@pytest.mark.parametrize("key", ["first.bias", "first.weight_scale", "first.lora_A.weight"])
def test_a_state_dict_may_not_drop_a_part_of_a_layer(key, tmp_path):
    with pytest.raises(aitbuild.UsageError, match=rf"has {key}, which the model ignores"):
        export_net(tmp_path, LENIENT, **{key: torch.ones(4)})


@pytest.mark.parametrize(
    "lines",
    [
        "torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim('n')},)).module()(x)",
        "torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))",
        "torch.compile(model, backend='eager')(x)",
        "torch.jit.trace(model, x)(x)",
        "x.to_sparse().mul_(2).to_dense(); torch.quantize_per_tensor(x, 0.1, 0, torch.qint8).dequantize()",
        "lazy = nn.LazyLinear(2); lazy.load_state_dict({}, strict=False); lazy(x)",
        "model(x).sum().backward(); torch.optim.Adam(model.parameters(), foreach=True).step()",
    ],
)
def test_watching_the_weights_does_not_disturb_a_models_code(lines, tmp_path):
    model = source(tmp_path, f"model, x = nn.Linear(4, 2), torch.rand(2, 4)\n{lines}")
    assert export(tmp_path, model, ROWS).keys() == {"weight", "bias"}


def test_an_adapter_needs_peft(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    save_bert(tmp_path / "bert")
    for folder in (tmp_path / "bert", tmp_path / "alone"):
        folder.mkdir(exist_ok=True)
        (folder / "adapter_config.json").write_text('{"peft_type": "LORA", "base_model_name_or_path": "bert"}')
    by_code = with_transformers(tmp_path, "model = transformers.BertModel.from_pretrained('bert')")
    for model in (BERT, {"huggingface": "alone"}, by_code):
        with pytest.raises(aitbuild.Error, match=r"has an adapter .* pip install peft"):
            load(tmp_path, model)
    with pytest.raises(aitbuild.UsageError, match="has an adapter, which `weights` does not apply"):
        load(tmp_path, source(tmp_path, "model = nn.Linear(4, 2)") | {"weights": "bert"})


def save_adapter(folder, task):
    import peft

    save_bert(folder / "bert")
    base = transformers.BertForSequenceClassification.from_pretrained(folder / "bert")
    model = peft.get_peft_model(base, peft.LoraConfig(task_type=task, r=2, init_lora_weights=False)).eval()
    model.save_pretrained(folder / "adapter")
    return model


@needs_peft
@pytest.mark.parametrize("has_head", [True, False])
@pytest.mark.parametrize("way", ["huggingface", "PeftModel", "merged"])
def test_an_adapter_on_a_headless_base_needs_a_head_of_its_own(way, has_head, tmp_path):
    tuned, ids = save_adapter(tmp_path, "SEQ_CLS" if has_head else None), torch.tensor([[1, 2, 3]])
    lines = f"{CLASSIFIER})\nmodel = peft.PeftModel.from_pretrained(model, 'adapter')"
    model = source(tmp_path, lines + ".merge_and_unload()" * (way == "merged"), "import peft, transformers")
    if way == "huggingface":
        model = {"huggingface": "adapter", "class": "AutoModelForSequenceClassification"}
    if has_head:
        assert export(tmp_path, model)
        torch.testing.assert_close(load(tmp_path, model)(ids).logits, tuned(ids).logits)
    else:
        with pytest.raises(aitbuild.UsageError, match=r"lacks weights .*classifier\.weight"):
            export(tmp_path, model)


@pytest.mark.parametrize(
    ("saved", "declared", "message"),
    [
        ({}, {"quantization_config": {"quant_method": "acme"}}, "with the method 'acme', which aitbuild cannot keep"),
        ({"num_hidden_layers": 2}, {"num_hidden_layers": 1}, r"has \S*encoder\.layer\.1\..* config\.json leaves out"),
        ({"is_decoder": True, "add_cross_attention": True}, {"add_cross_attention": False}, "crossattention"),
    ],
)
@pytest.mark.parametrize("kind", ["BertModel", "BertForSequenceClassification"])
def test_a_config_that_leaves_out_a_part_of_its_checkpoint_is_refused(kind, saved, declared, message, tmp_path):
    save_bert(tmp_path / "bert", kind, **saved)
    edit_config(tmp_path / "bert", **declared, use_cache=False)
    for model in (BERT, with_transformers(tmp_path, f"model = transformers.{kind}.from_pretrained('bert')")):
        with pytest.raises(aitbuild.UsageError, match=message):
            export(tmp_path, model)


def test_scales_beside_a_checkpoints_weights_are_not_dropped(tmp_path):
    state = save_bert(tmp_path / "bert").state_dict() | {"pooler.dense.weight_scale": torch.ones(8)}
    safetensors.torch.save_file(state, "bert/model.safetensors")
    with pytest.raises(aitbuild.UsageError, match=r"has pooler\.dense\.weight_scale"):
        export(tmp_path, BERT)
    assert "pooler.dense.weight" not in export(tmp_path, BERT, outputs=["last_hidden_state"])


def test_another_tasks_head_and_layers_that_the_manifest_cuts_are_left_out(tmp_path):
    saved = save_bert(tmp_path / "bert", "BertForPreTraining", num_hidden_layers=2).bert.state_dict()
    weights = export(tmp_path, BERT | {"args": {"num_hidden_layers": 1}})
    assert {name for name in saved if ".layer.1." not in name} == saved.keys() & weights.keys()


LINEAR = {"source": "torch.nn:Linear", "args": {"in_features": 4, "out_features": 2}, "weights": "saved"}


def save(folder, name, state, age):
    """`name` may be an index, which gets a shard for each tensor."""
    folder.mkdir(exist_ok=True)
    if name.endswith(".index.json"):
        shards = {key: f"part-{key}.{name.split('.')[1]}" for key in state}
        for key, shard in shards.items():
            save(folder, shard, {key: state[key]}, age)
        (folder / name).write_text(json.dumps({"weight_map": shards}))
    else:
        (safetensors.torch.save_file if name.endswith(".safetensors") else torch.save)(state, folder / name)
    os.utime(folder / name, (1e9 - age,) * 2)


@pytest.mark.parametrize("old", ["pytorch_model.bin.index.json", "pytorch_model.bin"])
@pytest.mark.parametrize("new", ["model.safetensors", "model.safetensors.index.json"])
def test_a_folders_safetensors_win_over_older_pickles(old, new, tmp_path):
    save(tmp_path / "saved", old, nn.Linear(4, 2).state_dict(), age=100)
    save(tmp_path / "saved", new, state := nn.Linear(4, 2).state_dict(), age=0)
    assert torch.equal(load(tmp_path, LINEAR).weight, state["weight"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("model.safetensors", "pytorch_model.bin.index.json"),
        ("model.safetensors", "model.safetensors.index.json"),
        ("model.safetensors.index.json", "model.safetensors"),
    ],
)
def test_a_folders_other_rivals_must_agree(old, new, tmp_path):
    state = nn.Linear(4, 2).state_dict()
    save(tmp_path / "saved", old, state, age=100)
    save(tmp_path / "saved", new, state, age=0)
    assert torch.equal(load(tmp_path, LINEAR).weight, state["weight"])
    save(tmp_path / "saved", new, state | {"bias": state["bias"] + 1}, age=0)
    with pytest.raises(aitbuild.UsageError, match="whose weights differ; name the one that you mean"):
        load(tmp_path, LINEAR)


@pytest.mark.slow
def test_a_rebuild_sees_that_a_file_which_was_passed_over_is_now_the_newest(tmp_path):
    save(tmp_path / "saved", "pytorch_model.bin", nn.Linear(4, 2).state_dict(), age=100)
    save(tmp_path / "saved", "model.safetensors", nn.Linear(4, 2).state_dict(), age=50)
    write_project(tmp_path, LINEAR, ROWS)
    assert answer(tmp_path)["artifacts"][0]["checkpoints"] == ["saved/model.safetensors"]
    save(tmp_path / "saved", "pytorch_model.bin", nn.Linear(4, 2).state_dict(), age=0)
    assert "whose weights differ" in run(tmp_path, status=2)


def test_transformers_does_not_get_to_load_a_stale_file(tmp_path):
    state = save_bert(tmp_path / "bert").state_dict()
    save(tmp_path / "bert", "model.safetensors", {name: x + 1 for name, x in state.items()}, age=100)
    save(tmp_path / "bert", "pytorch_model.bin", state, age=0)
    with pytest.raises(aitbuild.Error, match=r"model\.safetensors and pytorch_model\.bin, whose weights differ"):
        load(tmp_path, BERT)
    chosen = load(tmp_path, BERT | {"args": {"use_safetensors": False}})
    assert torch.equal(chosen.pooler.dense.weight, state["pooler.dense.weight"])


def test_quantised_codes_are_not_taken_for_weights(tmp_path):
    save(tmp_path / "saved", "model.safetensors", {"weight": torch.ones(2, 4).char(), "bias": torch.ones(2)}, age=0)
    with pytest.raises(aitbuild.UsageError, match=r"weight is quantised, as torch\.int8"):
        load(tmp_path, LINEAR)


TALKATIVE = r"""
import os, warnings
print("\x1b[1mreading\x1b[0m [bold]it")
os.write(2, b"10%\r100%\n")
warnings.warn("an old checkpoint")
model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
model[0].load_state_dict(torch.load("first.tar"), strict=False)
"""


@pytest.mark.slow
def test_a_build_shows_what_the_model_printed_and_where_its_weights_came_from(tmp_path):
    torch.save(nn.Linear(4, 4).state_dict(), "first.tar")
    write_project(tmp_path, source(tmp_path, TALKATIVE), ROWS)
    log, summary = run(tmp_path), "weights: from first.tar; random: 1.weight, 1.bias\n"
    assert "the model printed:\n  | reading [bold]it\n  | 100%\n" in log and "UserWarning: an old checkpoint" in log
    assert summary in log and run(tmp_path).startswith(summary)
    [artifact] = answer(tmp_path)["artifacts"]
    assert (artifact["checkpoints"], artifact["random_weights"]) == (["first.tar"], ["1.weight", "1.bias"])

    torch.save({}, "first.tar")
    error = run(tmp_path, status=2)
    assert "load_state_dict lacks" in error and "  | 100%\n" in error


@pytest.mark.slow
def test_a_build_watches_a_transformers_that_the_model_imports_itself(tmp_path):
    save_bert(tmp_path / "bert")
    write_project(tmp_path, source(tmp_path, f"import transformers\n{CLASSIFIER})"))
    error = run(tmp_path, status=2)
    assert "checkpoint bert lacks weights" in error and "LOAD REPORT" in error and "Traceback" not in error
