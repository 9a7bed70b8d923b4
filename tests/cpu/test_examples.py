"""The examples, with their real models."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers

import aitbuild
from tests.support.building import ROOT
from tests.support.commands import answer, run
from tests.support.machine import needs
from tests.support.tasks import greedy, read_wav
from tests.support.tools import compile_example

pytestmark = pytest.mark.pretrained


def built_from_its_name(model, name, folder):
    run(folder, "init", model, "--set", f"name={name}")
    [found] = answer(folder, "-t", "cpu")["artifacts"]
    return aitbuild.Artifact(
        name, "cpu", *(folder / found[x] for x in ("prefix", "library", "header", "runner")), [], []
    )


def test_resnet_sees_a_cat(tmp_path):
    folder = ROOT / "examples/classify"
    [artifact] = aitbuild.build(folder / "build.yaml", "cpu", build_dir=tmp_path)
    command = [sys.executable, folder / "classify.py", artifact.library, folder / "cat.jpg"]
    printed = subprocess.check_output(command, text=True)
    print(printed)
    assert all("cat" in line for line in printed.splitlines()[:3])


def test_smollm2_answers_as_transformers_does(tmp_path):
    name, question = "HuggingFaceTB/SmolLM2-135M-Instruct", "Name three uses of a caf\u00e9."
    program = compile_example("chat/chat.c", built_from_its_name(name, "chat", tmp_path), tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ids = tokenizer.apply_chat_template([{"role": "user", "content": question}], add_generation_prompt=True)[
        "input_ids"
    ]
    expected = greedy(transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), ids, 64)
    printed = subprocess.check_output([program, question], text=True)
    assert printed == tokenizer.decode(expected, skip_special_tokens=True) + "\n" and len(expected) > 20


def test_minilm_embeds_as_transformers_does(tmp_path):
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", ["A cat sleeps.", "The kitten is having a nap."]
    program = compile_example("embed/similarity.c", built_from_its_name(name, "sentences", tmp_path), tmp_path)
    tokenizer, encoder = transformers.AutoTokenizer.from_pretrained(name), transformers.AutoModel.from_pretrained(name)
    means = [encoder(**tokenizer(text, return_tensors="pt")).last_hidden_state.mean(1) for text in texts]
    printed = subprocess.check_output([program, *texts], text=True)
    assert float(printed) == pytest.approx(torch.cosine_similarity(*means).item(), abs=1e-5)


@needs("espeak-ng", "sox")
def test_whisper_transcribes_as_transformers_does(tmp_path):
    name, sentence = "openai/whisper-tiny", "The weather is fine today, and we will walk to the station. "
    program = compile_example("transcribe/transcribe.c", built_from_its_name(name, "whisper", tmp_path), tmp_path)
    processor = transformers.AutoProcessor.from_pretrained(name)
    reference = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    for repeats in (1, 12):
        spoken = "".join(f"Part {number + 1}. {sentence}" for number in range(repeats))
        subprocess.run(["espeak-ng", "-s", "140", "-w", tmp_path / "spoken.wav", spoken], check=True)
        subprocess.run(["sox", "-R", tmp_path / "spoken.wav", "-r", "16000", tmp_path / "sound.wav"], check=True)
        samples = read_wav(tmp_path / "sound.wav")
        whole = {"truncation": False, "padding": "longest"} if repeats > 1 else {}
        features = processor(samples.astype(np.float32), sampling_rate=16000, return_tensors="pt", **whole)
        expected = processor.decode(
            reference.generate(**features, return_timestamps=repeats > 1)[0], skip_special_tokens=True
        )
        printed = subprocess.check_output([program], input=(tmp_path / "sound.wav").read_bytes()).decode()
        assert printed == expected + "\n" and "station" in printed and (len(samples) > 30 * 16000) == (repeats > 1)


@pytest.mark.parametrize(
    ("name", "kind", "prompt"),
    [
        ("google-t5/t5-small", "AutoModelForSeq2SeqLM", "translate English to German: The house is not small, is it?"),
        ("distilbert/distilgpt2", "AutoModelForCausalLM", "The history of the printing press"),
    ],
)
def test_other_models_generate_as_transformers_does(name, kind, prompt, tmp_path):
    runner, tokenizer = (
        built_from_its_name(name, "model", tmp_path).runner,
        transformers.AutoTokenizer.from_pretrained(name),
    )
    expected = greedy(getattr(transformers, kind).from_pretrained(name), tokenizer(prompt).input_ids, 32)
    printed = subprocess.check_output([runner, "generate", prompt, "--max-tokens", "32"], text=True)
    assert printed == tokenizer.decode(expected, skip_special_tokens=True) + "\n"
