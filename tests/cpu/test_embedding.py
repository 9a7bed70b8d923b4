"""`task: embed`, and a tokenizer in a library with no task."""

import json
import subprocess

import numpy as np
import pytest
import torch
import transformers

import aitbuild
from aitbuild.frontend.model import sentence_models
from aitbuild.pipeline.settings import Settings
from tests.support import tasks, tokenizing
from tests.support.building import export_named_model, finish
from tests.support.tools import global_symbols

pytestmark = pytest.mark.slow
TEXTS = [
    "The library",
    "",
    "reads a TEXT " * 30,
    "\u4e16\u754c, \u00e9t\u00e9",
    *(f"words {'1 ' * n}" for n in range(40)),
]


def sentence_checkpoint(folder):
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}
    config = transformers.RobertaConfig(vocab_size=432, max_position_embeddings=34, pad_token_id=0, **sizes)
    tokenizer = tokenizing.in_transformers(tokenizing.unigram(), pad_token="<unk>", eos_token="</s>")
    tasks.seeded(folder, transformers.AutoModel, config, tokenizer=tokenizer)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [
        {"idx": n, "name": str(n), "path": x, "type": f"sentence_transformers.models.{kinds[x]}"}
        for n, x in enumerate(kinds)
    ]
    for name, content in {
        "modules.json": modules,
        "1_Pooling/config.json": {
            "word_embedding_dimension": 32,
            "pooling_mode_mean_tokens": True,
            "include_prompt": False,
        },
        "sentence_bert_config.json": {"max_seq_length": 24, "do_lower_case": True},
        "config_sentence_transformers.json": {
            "prompts": {"query": "the text: ", "plain": ""},
            "default_prompt_name": "query",
        },
    }.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def by_hand(checkpoint, prompt):
    tokenizer, encoder = (
        kind.from_pretrained(checkpoint) for kind in (transformers.AutoTokenizer, transformers.AutoModel)
    )
    skipped = len(tokenizer(prompt).input_ids) - 1 if prompt else 0
    given = (tokenizer((prompt + x).lower(), truncation=True, max_length=24, return_tensors="pt") for x in TEXTS)
    means = torch.cat([encoder(x.input_ids).last_hidden_state[:, skipped:].mean(1) for x in given])
    return torch.nn.functional.normalize(means).detach().numpy()


def test_the_checkpoints_files_decide_pooling_prompts_and_truncation(tmp_path):
    checkpoint = sentence_checkpoint(tmp_path / "checkpoint")
    built = tasks.build_task(tmp_path, checkpoint, "embed", name="sentences")
    model, expected = built.load(), by_hand(checkpoint, "the text: ")
    np.testing.assert_allclose(model.embed(TEXTS), expected, atol=1e-5)
    np.testing.assert_allclose(model.embed(TEXTS, prompt_name="plain"), by_hand(checkpoint, ""), atol=1e-5)
    assert model.embed(TEXTS[0]).shape == (32,) and model.embed([]).shape == (0, 32)
    with pytest.raises(
        aitbuild.CallError, match="there is no prompt 'passage'; the checkpoint has query, plain, document"
    ):
        model.embed(TEXTS, prompt_name="passage")

    lines = subprocess.check_output([built.runner, "embed", "-"], input="\r\n".join(TEXTS[:4]).encode()).splitlines()
    np.testing.assert_allclose(np.loadtxt(lines), expected[:4], atol=1e-5)
    printed = subprocess.check_output([tasks.example_program("embed/similarity.c", built, tmp_path), *TEXTS[2:4]])
    assert float(printed) == pytest.approx(expected[2] @ expected[3], abs=1e-5)


def test_those_files_mean_the_same_to_sentence_transformers(tmp_path):
    package = pytest.importorskip("sentence_transformers", reason="sentence-transformers is not installed")
    checkpoint = sentence_checkpoint(tmp_path / "checkpoint")
    found = package.SentenceTransformer(str(checkpoint)).encode(TEXTS)
    np.testing.assert_allclose(found, by_hand(checkpoint, "the text: "), atol=1e-5)


def test_a_prompt_that_is_not_pooled_still_counts_for_the_weights():
    tokens, is_real = torch.eye(3)[None], torch.ones(1, 3, dtype=torch.bool)
    pooled = sentence_models._pool(tokens, is_real, torch.tensor([[False, True, True]]), "weightedmean")
    assert pooled[0].tolist() == pytest.approx([0, 2 / 5, 3 / 5])


def test_texts_that_would_go_through_a_chat_template_are_refused(tmp_path):
    checkpoint = sentence_checkpoint(tmp_path / "checkpoint")
    (checkpoint / "sentence_bert_config.json").write_text(json.dumps({"modality_config": {"text": {}, "message": {}}}))
    with pytest.raises(aitbuild.Error, match="has a chat template, through which"):
        tasks.build_task(tmp_path, checkpoint, "embed")


def test_a_model_that_sees_its_padding_gets_none(tmp_path):
    sizes = {"hidden_size": 32, "embedding_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    config = transformers.ConvBertConfig(vocab_size=432, max_position_embeddings=32, intermediate_size=48, **sizes)
    tokenizer = tokenizing.in_transformers(tokenizing.unigram(), pad_token="<unk>")
    tasks.seeded(tmp_path / "checkpoint", transformers.AutoModel, config, tokenizer=tokenizer)
    model = tasks.build_task(tmp_path, tmp_path / "checkpoint", "embed").load()
    np.testing.assert_allclose(model.embed(TEXTS[4:12]), [model.embed(text) for text in TEXTS[4:12]], atol=1e-5)


def test_any_library_can_have_a_tokenizer(tmp_path):
    backend = tokenizing.wordpiece()
    (tmp_path / "words.json").write_text(backend.to_str(pretty=True), encoding="utf-8-sig", newline="\r\n")
    (tmp_path / "build.yaml").write_text(
        "name: model\nmodel: {source: 'torch.nn:ReLU'}\ninputs: {x: {dtype: float32, shape: [2]}}\n"
        "tokenizer: words.json\ntarget: cpu\noptions: {link: static}\n"
    )
    built = finish(export_named_model(Settings(tmp_path / "build.yaml")), as_one_file=True)
    assert all(name.startswith("model_") for name in global_symbols(built.library))
    with aitbuild.connect(built.runner) as model:
        expected = backend.encode("The Text", "r\u00e9ads")
        assert (model.tokenize("The Text", "r\u00e9ads"), model.token_types("The Text", "r\u00e9ads")) == (
            expected.ids,
            expected.type_ids,
        )
