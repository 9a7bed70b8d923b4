"""`init` gives a checkpoint's real result: a sentence's embedding, or a classifier's logits."""

import importlib.util
import json

import pytest
import safetensors.torch
import torch
import transformers
from torch import nn

import aitbuild
from aitbuild.frontend import draft_inputs
from aitbuild.frontend.model.saved_classes import saved_class
from aitbuild.manifest.project import Project
from tests.support.checkpoints import edit_config, load, save_bert, write_project
from tests.support.commands import run

IDS = torch.tensor([[5, 9, 2, 7], [3, 8, 0, 0], [0, 4, 6, 1]])
MASK = torch.tensor([[1, 1, 1, 1], [1, 1, 0, 0], [0, 1, 1, 1]])
SENTENCES = {"huggingface": "saved", "class": "SentenceTransformer"}
TIMM = {"architecture": "resnet10t", "num_classes": 7, "pretrained_cfg": {"input_size": [3, 40, 48]}}


def save_stages(folder, **stages):
    """Each stage has the settings of its config.json."""
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for kind, settings in stages.items():
        modules.append({"path": f"{len(modules)}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        if settings:
            (folder / modules[-1]["path"]).mkdir()
            (folder / modules[-1]["path"] / "config.json").write_text(json.dumps(settings))
    (folder / "modules.json").write_text(json.dumps(modules))


def real_tokens(encoder):
    return [row[mask == 1] for row, mask in zip(encoder(IDS, attention_mask=MASK)[0].detach(), MASK, strict=True)]


@pytest.mark.slow
def test_init_builds_a_sentence_models_embedding(tmp_path):
    encoder, dense = save_bert(tmp_path / "saved"), nn.Linear(8, 5)
    settings = {"in_features": 8, "out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"}
    save_stages(tmp_path / "saved", Pooling={"pooling_mode_mean_tokens": True}, Dense=settings, Normalize=None)
    safetensors.torch.save_file(dense.state_dict(prefix="linear."), tmp_path / "saved/2_Dense/model.safetensors")
    run(tmp_path, "init", "saved")
    [artifact] = aitbuild.build(tmp_path / "build.yaml", "cpu")
    assert artifact.checkpoints == ["saved/model.safetensors", "saved/2_Dense/model.safetensors"]
    expected = nn.functional.normalize(dense(torch.stack([x.mean(0) for x in real_tokens(encoder)])).tanh())
    torch.testing.assert_close(aitbuild.load(artifact.library)(IDS, MASK), {"sentence_embedding": expected})


def weighted_mean(x):
    weights = torch.arange(1.0, len(x) + 1)
    return weights @ x / weights.sum()


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ({"pooling_mode_lasttoken": True}, lambda x: x[-1]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda x: x.sum(0) / len(x) ** 0.5),
        ({"pooling_mode": "weightedmean"}, weighted_mean),
        ({"pooling_mode": ["mean", "max"]}, lambda x: torch.cat([x.mean(0), x.amax(0)])),
    ],
)
def test_each_pooling_reads_only_the_real_tokens(settings, pool, tmp_path):
    encoder = save_bert(tmp_path / "saved")
    save_stages(tmp_path / "saved", Pooling=settings)
    expected = torch.stack([pool(x) for x in real_tokens(encoder)])
    torch.testing.assert_close(load(tmp_path, SENTENCES)(IDS, MASK)["sentence_embedding"], expected)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ({"Pooling": {"pooling_mode": "mean"}, "LSTM": None}, r"the modules .*LSTM"),
        ({"Pooling": {"pooling_mode": "median"}}, "the pooling .*median"),
        ({"Pooling": {"pooling_mode": "mean", "include_prompt": False}}, "leaves the prompt's tokens out"),
        ({"Pooling": {"pooling_mode": "mean"}, "Dense": {"use_residual": True}}, r"2_Dense/config\.json"),
    ],
)
def test_a_stage_that_is_not_known_is_refused(stages, message, tmp_path):
    save_bert(tmp_path / "saved")
    save_stages(tmp_path / "saved", **stages)
    with pytest.raises(aitbuild.Error, match=message):
        load(tmp_path, SENTENCES)


def test_a_class_that_transformers_lacks_keeps_its_head_or_is_refused(tmp_path):
    save_bert(tmp_path)
    for saved, found in (
        ("OldForSequenceClassification", "AutoModelForSequenceClassification"),
        ("OldModel", "AutoModel"),
    ):
        edit_config(tmp_path, architectures=[saved])
        assert saved_class(transformers, str(tmp_path), {}) == found
    edit_config(tmp_path, architectures=["RewardHead"])
    with pytest.raises(aitbuild.Error, match=r"the class RewardHead, .* --set model\.class=NAME"):
        saved_class(transformers, str(tmp_path), {})


@pytest.mark.parametrize(("classes", "name"), [(7, "AutoModelForImageClassification"), (0, None)])
def test_a_timm_checkpoint_keeps_its_head_if_it_has_one(classes, name, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(TIMM | {"num_classes": classes}))
    assert saved_class(transformers, str(tmp_path), {}) == name


@pytest.mark.skipif(not importlib.util.find_spec("timm"), reason="timm is not installed")
def test_init_gives_a_timm_classifiers_logits_at_its_own_size(tmp_path):
    import timm

    network = timm.create_model("resnet10t", num_classes=7).eval()
    safetensors.torch.save_file(network.state_dict(), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(TIMM))
    draft = draft_inputs.draft(Project.read(write_project(tmp_path, {"huggingface": "."})))
    assert draft.inputs["pixel_values"]["shape"] == ["batch", 3, 40, 48]
    image = torch.randn(2, 3, 40, 48)
    torch.testing.assert_close(load(tmp_path, draft.model)(image).logits, network(image))
