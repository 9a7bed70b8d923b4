import subprocess
import sys

import pytest
import torch
import transformers

import aitbuild
from aitbuild.pipeline.settings import Settings
from tests.support.building import ROOT, export_named_model, finish
from tests.support.generating import check_generation, small_checkpoint
from tests.support.zoo import seeded_checkpoint


@pytest.mark.slow
def test_a_small_decoder_generates_what_transformers_does(tmp_path):
    check_generation(small_checkpoint(tmp_path), tmp_path, "cpu")


@pytest.mark.pretrained
def test_smollm2_generates_what_transformers_does(tmp_path):
    check_generation("HuggingFaceTB/SmolLM2-135M", tmp_path, "cpu")


@pytest.mark.pretrained
def test_resnet_sees_a_cat(tmp_path):
    folder = ROOT / "examples/classify"
    [artifact] = aitbuild.build(folder / "build.yaml", "cpu", build_dir=tmp_path)
    command = [sys.executable, folder / "classify.py", artifact.library, folder / "cat.jpg"]
    printed = subprocess.check_output(command, text=True)
    print(printed)
    assert all("cat" in line for line in printed.splitlines()[:3])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "changes"),
    [
        ("Gemma3ForCausalLM", {"layer_types": ["sliding_attention", "full_attention"]}),
        ("Gemma2ForCausalLM", {"attn_logit_softcapping": 0.5}),
    ],
)
def test_the_generator_keeps_a_models_own_attention_past_its_window(architecture, changes, tmp_path):
    sizes = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 8}
    attention = {"num_attention_heads": 2, "num_key_value_heads": 1, "sliding_window": 4, "query_pre_attn_scalar": 8}
    folder = seeded_checkpoint(
        tmp_path / "saved", architecture, sizes | attention | changes | {"initializer_range": 0.3}
    )
    overrides = [f"model.args.checkpoint={folder}", "model.args.context=32", "dims.count.max=8"]
    overrides += ["inputs.tokens.values=[0, 49]"]
    settings = Settings(
        ROOT / "examples/generate/build.yaml", ["cpu"], build_dir=tmp_path, overrides=overrides, verify=False
    )
    model, tokens = finish(export_named_model(settings), as_one_file=True).load(), torch.randperm(50)[:20]
    reference = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    logits = torch.stack([model(part) for part in tokens.split([7, 1, 1, 6, 4, 1])])
    torch.testing.assert_close(logits, reference(tokens[None]).logits[0, [6, 7, 8, 14, 18, 19]], rtol=1e-4, atol=1e-4)
