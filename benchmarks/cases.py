"""The models that are timed, as each contender takes them: tensors in, one tensor out, at fixed shapes."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
import yaml

from benchmarks.networks import EFFICIENTNET_B0, as_if_trained, with_global_pooling


@dataclass(frozen=True)
class Case:
    title: str
    architecture: str
    checkpoint: str  # empty for one that is always seeded
    output: str
    shape: tuple[int, ...]  # of its tokens, its spectrograms or its images
    is_masked: bool = False
    part: str = ""  # the module that is timed, if not the whole model
    settings: tuple[tuple[str, Any], ...] = ()  # in which a seeded one differs from the architecture's defaults

    @property
    def name(self) -> str:
        return f"{self.title} {'x'.join(map(str, self.shape[: 2 if len(self.shape) == 2 else 1]))}"

    def inputs(self) -> dict[str, torch.Tensor]:
        generator = torch.Generator().manual_seed(0)
        if len(self.shape) > 2:
            name = "pixel_values" if len(self.shape) == 4 else "input_features"
            return {name: torch.randn(self.shape, generator=generator)}
        ids = torch.randint(1000, 30000, self.shape, generator=generator)
        return {"input_ids": ids} | ({"attention_mask": torch.ones_like(ids)} if self.is_masked else {})

    def gpu_inputs(self, dtype: torch.dtype = torch.float16) -> tuple[torch.Tensor, ...]:
        return tuple((x.half().to(dtype) if x.is_floating_point() else x).cuda() for x in self.inputs().values())

    def load(self, dtype: torch.dtype = torch.float32) -> torch.nn.Module:
        model = load_part(self.architecture, self.checkpoint, self.part, dtype)
        return _OneOutput(with_global_pooling(model), list(self.inputs()), self.output).eval()

    def manifest(self, dtype: str) -> dict[str, Any]:
        ranges = {"input_ids": [1000, 29999], "attention_mask": [0, 1]}
        inputs = {
            name: {"shape": list(self.shape)}
            | ({"dtype": "int64", "values": ranges[name]} if name in ranges else {"dtype": dtype})
            for name in self.inputs()
        }
        model = {"huggingface": self.checkpoint, "class": self.architecture, "args": {"dtype": dtype}}
        if self.part:
            args = {"architecture": self.architecture, "checkpoint": self.checkpoint, "part": self.part, "dtype": dtype}
            model = {"source": f"{__name__}:load_part", "args": args}
        return {"name": "net", "model": model, "inputs": inputs, "outputs": [self.output]}


def load_part(architecture: str, checkpoint: str, part: str, dtype: torch.dtype | str) -> torch.nn.Module:
    model = getattr(transformers, architecture).from_pretrained(checkpoint, dtype=dtype)
    model.config.use_cache = False
    found: torch.nn.Module = model.get_submodule(part)
    return found


@torch.no_grad()
def seeded(case: Case, folder: Path) -> Case:
    """With random weights, so that nothing is downloaded."""
    checkpoint = folder / case.architecture
    if not checkpoint.exists():
        torch.manual_seed(0)
        architecture = getattr(transformers, case.architecture)
        model = architecture(architecture.config_class(num_labels=1000, **dict(case.settings)))
        as_if_trained(model, case.shape[1:]).half().save_pretrained(checkpoint)
    return replace(case, checkpoint=str(checkpoint))


class _OneOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, names: list[str], output: str) -> None:
        super().__init__()
        self.model, self.names, self.output = model, names, output

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.model(**dict(zip(self.names, inputs, strict=True)))[self.output]
        return result


def bert(batch: int) -> Case:
    return Case("BERT-base", "BertModel", "google-bert/bert-base-uncased", "last_hidden_state", (batch, 128), True)


def resnet(batch: int) -> Case:
    return Case("ResNet-50", "ResNetForImageClassification", "microsoft/resnet-50", "logits", (batch, 3, 224, 224))


def vit(batch: int) -> Case:
    return Case("ViT-B/16", "ViTForImageClassification", "google/vit-base-patch16-224", "logits", (batch, 3, 224, 224))


MINILM = Case("MiniLM-L6", "BertModel", "sentence-transformers/all-MiniLM-L6-v2", "last_hidden_state", (1, 128), True)
GPT2 = Case("GPT-2", "GPT2LMHeadModel", "openai-community/gpt2", "logits", (1, 256))
MOBILENET = Case("MobileNetV2", "MobileNetV2ForImageClassification", "", "logits", (1, 3, 224, 224))
EFFICIENTNET = replace(
    MOBILENET,
    title="EfficientNet-B0",
    architecture="EfficientNetForImageClassification",
    settings=tuple(EFFICIENTNET_B0.items()),
)
WHISPER = Case(
    "Whisper-base encoder", "WhisperModel", "openai/whisper-base", "last_hidden_state", (1, 80, 3000), part="encoder"
)


def chosen(known: Sequence[Case], starts: Sequence[str]) -> list[Case]:
    if found := [case for case in known if case.name.startswith(tuple(starts))]:
        return found
    raise SystemExit(f"the cases are: {', '.join(case.name for case in known)}")


@dataclass(frozen=True)
class Libraries:
    untuned: Path
    tuned: Path
    operations: int  # of its matmuls, convolutions and attention, as the library does them
    weight_bytes: int  # that a call reads


def run(folder: Path, *words: str) -> Any:
    """A command's JSON, for the manifest in a folder."""
    command = [sys.executable, "-m", "aitbuild", *words, str(folder / "build.yaml"), "--json"]
    paths = [str(Path(__file__).resolve().parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]  # for `source`
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    answer = json.loads(subprocess.run(command, capture_output=True, check=False, env=environment).stdout)
    if not answer["ok"]:
        raise SystemExit(answer["error"])
    return answer


def build(manifest: dict[str, Any], folder: Path, target: str, *options: str) -> Libraries:
    """Through the command line, as a user would. `options` are for tune and profile."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "build.yaml").write_text(yaml.safe_dump(manifest | {"target": target}, sort_keys=False))
    (folder / "build.lock").unlink(missing_ok=True)

    untuned = run(folder, "build", "--prefix", str(folder / "untuned"))["artifacts"][0]["library"]
    tuned = run(folder, "tune", "--prefix", str(folder / "tuned"), *options)["artifacts"][0]["library"]
    kernels = run(folder, "profile", *options)["profiles"][0]["kernels"]
    anchors = [x for x in kernels if x["description"].startswith(("matmul", "convolution", "winograd", "attention"))]
    return Libraries(
        Path(untuned), Path(tuned), *(sum(x[key] for x in anchors) for key in ("operations", "weight_bytes"))
    )
