"""examples/generate, compared with transformers."""

import subprocess

import torch
import transformers

import aitbuild
from tests.support.building import ROOT
from tests.support.tools import compile_example
from tests.support.zoo import SMALL_LLAMA, SMOLLM2, seeded_checkpoint

PROMPT = [6403, 1980, 253, 655]


def small_checkpoint(folder):
    """With weights large enough that the tokens depend on their context."""
    changes = {"initializer_range": 0.3, "tie_word_embeddings": False}
    return seeded_checkpoint(folder / "checkpoint", "LlamaForCausalLM", SMOLLM2 | SMALL_LLAMA | changes)


def check_generation(checkpoint, folder, target):
    manifest, overrides = ROOT / "examples/generate/build.yaml", [f"model.args.checkpoint={checkpoint}"]
    [artifact] = aitbuild.build(manifest, target, build_dir=folder / "build", overrides=overrides)
    program = compile_example("generate/generate.cpp", artifact, folder)
    printed = subprocess.check_output([program, *map(str, PROMPT)], text=True)

    reference = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    expected = reference.generate(torch.tensor([PROMPT]), max_new_tokens=32, do_sample=False)[0, len(PROMPT) :].tolist()
    assert list(map(int, printed.split())) == expected and len(expected) == 32 and len(set(expected)) > 16
