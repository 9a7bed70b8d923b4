"""Small checkpoints, and projects that load them."""

import json

import safetensors.torch
import torch
import transformers
import yaml

from aitbuild.frontend.model.loading import load_model
from aitbuild.manifest.project import Project
from aitbuild.pipeline.settings import Settings
from tests.support.building import export_named_model

SMALL_BERT = {
    "vocab_size": 30,
    "hidden_size": 8,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "intermediate_size": 8,
    "max_position_embeddings": 16,
    "initializer_range": 0.5,
}
TOKENS = {"input_ids": {"dtype": "int64", "shape": [1, 3]}}
ROWS = {"x": {"dtype": "float32", "shape": [2, 4]}}


def save_bert(folder, kind="BertModel", seed=1, **changes):
    torch.manual_seed(seed)
    model = getattr(transformers, kind)(transformers.BertConfig(**SMALL_BERT | changes)).eval()
    model.save_pretrained(folder)
    return model


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def write_project(folder, model, inputs=TOKENS, **keys):
    manifest = {"name": "net", "model": model, "inputs": inputs, "target": "cpu", **keys}
    (folder / "build.yaml").write_text(yaml.safe_dump(manifest))
    return folder / "build.yaml"


def source(folder, body, header=""):
    """The `model` of a manifest whose function has these lines, and returns `model`."""
    lines = "".join(f"    {line}\n" for line in body.strip().split("\n"))
    (folder / "model.py").write_text(
        f"import copy, torch\nfrom torch import nn\n{header}\ndef make():\n{lines}    return model\n"
    )
    return {"source": "model.py:make"}


def export(folder, model, inputs=TOKENS, **keys):
    """Gives the weights that the library would hold, by their names in the model."""
    job = export_named_model(Settings(write_project(folder, model, inputs, **keys), verify=False))
    weights = safetensors.torch.load_file(job.folders.export / "weights.safetensors")
    return {name.removeprefix("model."): tensor for name, tensor in weights.items()}


def load(folder, model):
    return load_model(Project.read(write_project(folder, model))).module
