"""Text encoders, built through the public API and compared with transformers."""

import re
import subprocess

import torch
import transformers

import aitbuild
from tests.support.building import ROOT
from tests.support.running import error_of
from tests.support.tools import compile_example

SIZES = ((1, 1), (1, 128), (3, 37), (32, 128))
MINILM, BERT = "sentence-transformers/all-MiniLM-L6-v2", "google-bert/bert-base-uncased"
SMALL_BERT = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 128}
TOKENS = (101, 7592, 1010, 2088, 999, 102)


def seeded_bert(folder, **config):
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(**config)).save_pretrained(folder)
    return str(folder)


def build_example(example, checkpoint, folder, target, precision="float32"):
    overrides = [f"model.huggingface={checkpoint}", "model.args.dtype=float32", f"options.precision={precision}"]
    manifest = ROOT / {"minilm": "benchmarks", "bert": "examples"}[example] / example / "build.yaml"
    [artifact] = aitbuild.build(manifest, target, build_dir=folder, overrides=overrides)
    return artifact


def padded_inputs(batch, length):
    """Each sentence has its own length, and the first fills the batch."""
    generator = torch.Generator().manual_seed(batch * length)
    lengths = torch.randint(1, length + 1, (batch, 1), generator=generator).index_fill(0, torch.tensor(0), length)
    mask = (torch.arange(length) < lengths).long()
    return {
        "input_ids": torch.randint(1000, 30000, (batch, length), generator=generator) * mask,
        "attention_mask": mask,
    }


def check_against_transformers(artifact, checkpoint, device, tolerance):
    assert artifact.verification, "the build did not verify the library"
    model = aitbuild.load(artifact.library)
    reference = transformers.AutoModel.from_pretrained(checkpoint, dtype=torch.float32).eval().to(device)
    for size in SIZES:
        inputs = {name: tensor.to(device) for name, tensor in padded_inputs(*size).items()}
        result = model(**inputs)
        with torch.no_grad():
            error = error_of(result["last_hidden_state"], reference(**inputs).last_hidden_state.cpu())
        print(f"{artifact.name} for {artifact.target} at {size}: relative error {error:.1e}")
        assert list(result) == ["last_hidden_state"] and error < tolerance, size


def check_c_example(artifact, folder):
    program = compile_example("../tests/programs/encode.c", artifact, folder)
    printed = subprocess.run([program, *map(str, TOKENS)], check=True, capture_output=True, text=True).stdout
    ids = torch.tensor([TOKENS]).numpy()
    hidden = aitbuild.load(artifact.library)(ids, ids * 0 + 1)["last_hidden_state"]
    expected = torch.from_numpy(hidden).double().mean((0, 1)).float()
    assert error_of(torch.tensor(list(map(float, printed.split()))), expected) < 1e-7

    needed = re.findall(r"^\s*(?:/\S*/)?([^\s/]+?)\.so", subprocess.check_output(["ldd", program], text=True), re.M)
    system = {"linux-vdso", "libc", "libm", "libdl", "librt", "libpthread", "libstdc++", "libgcc_s"}
    others = {name for name in needed if not name.startswith("ld-linux")} - system
    assert others >= {"libminilm", "libamdhip64"} if artifact.target.startswith("rocm") else others == {"libminilm"}

    refused = subprocess.run([program, "101", "30522"], capture_output=True, text=True)
    assert refused.returncode == 1 and "input 'input_ids' is out of range for size 30522" in refused.stderr
