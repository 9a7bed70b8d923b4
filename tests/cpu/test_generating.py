"""What `task: generate` offers around the tokens: text, sampling, sessions, sequences, and its errors."""

import collections
import json
import re
import subprocess

import pytest
import torch
import transformers

import aitbuild
from tests.support import tasks
from tests.support.commands import answer, run
from tests.support.running import failing
from tests.support.tasks import build_task, generator_checkpoint, greedy, random_ids

pytestmark = pytest.mark.slow
CONTEXT, CONTEXT_FULL, BAD_TEXT, BAD_OPTION = 96, 23, 25, 11
MESSAGES = [{"role": "system", "content": "be"}, {"role": "user", "content": "the text"}]


class Chat:
    def __init__(self, folder):
        self.folder, self.checkpoint = folder, generator_checkpoint(folder, "llama", tokenizer=tasks.chat_tokenizer())
        self.built = build_task(
            folder, self.checkpoint, {"kind": "generate", "context": CONTEXT, "sequences": 3}, name="chat"
        )
        self.reference = transformers.AutoModelForCausalLM.from_pretrained(self.checkpoint)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.checkpoint)

    def expected(self, prompt, count):
        is_text = isinstance(prompt, str)
        ids = (
            self.tokenizer(prompt)
            if is_text
            else self.tokenizer.apply_chat_template(prompt, add_generation_prompt=True)
        )
        tokens = greedy(self.reference, ids["input_ids"], count)
        return tokens, self.tokenizer.decode(tokens, skip_special_tokens=True)


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    return Chat(tmp_path_factory.mktemp("chat"))


def check_text_and_messages(chat, model):
    for prompt in ("the library \u4e16", MESSAGES):
        parts = []
        result = model.generate(prompt, max_tokens=20, on_text=parts.append)
        assert (result.tokens, result.text) == chat.expected(prompt, 20) and "".join(parts) == result.text
    assert len(parts) > 5 and model.detokenize(model.tokenize("a \0\U0001f600")) == "a \0\U0001f600"
    assert model.token_types("a", "b") == chat.tokenizer("a", "b", return_token_type_ids=True).token_type_ids
    tasks.check_generation(model, chat.reference, sequences=3)
    with failing(BAD_TEXT, "the prompt is not UTF-8, at byte 2"):
        model.generate(b"ab\xc3(")


def check_reuse_and_saving(chat, model):
    prompt = random_ids(30)
    first = model.generate(prompt, 5)
    assert (first.state, first.reused_tokens, model.length()) == ("max_tokens", 0, 34)
    longer = [*prompt, *first.tokens, 7]
    saved, other = model.save_state(), model.new_session()
    assert model.generate(longer, 5).reused_tokens == 34
    model.truncate(10)
    assert model.length() == 10 and model.generate(longer, 5).reused_tokens == 10
    other.copy_state(model)
    model.restore_state(saved)
    for session, reused in ((model, 34), (other, 35)):
        result = session.generate(longer, 5)
        assert (result.tokens, result.reused_tokens) == (greedy(chat.reference, longer, 5), reused)

    ones = torch.ones(1, dtype=torch.int64)
    model.functions["step"](ones[None], ones, ones * 0)  # which writes into the cache behind the task's back
    assert model.length() == 0 and model.generate(prompt, 5) == first
    running = model.start(prompt)
    model.reset()
    assert model.advance() == 0 and running.result.state == "stopped" and model.generate(prompt, 5) == first


def check_full_context(chat, model):
    prompt = random_ids(CONTEXT - 3)
    with pytest.raises(aitbuild.CallError, match="context of 96 tokens is full") as caught:
        model.generate(prompt)
    assert caught.value.status == CONTEXT_FULL and caught.value.result.tokens == greedy(chat.reference, prompt, 4)
    with failing(CONTEXT_FULL, "the prompt has 97 tokens"):
        model.generate(random_ids(CONTEXT + 1))
    assert model.length() == CONTEXT and model.generate(prompt, 4).reused_tokens == CONTEXT - 4


def check_sampling(chat, model):
    prompt, draws = random_ids(4), 1500
    logits = chat.reference(torch.tensor([prompt])).logits[:, -1].detach()
    for options in ({"top_k": 5}, {"top_p": 0.3}, {"top_k": 12, "top_p": 0.7}, {}):
        scores = logits / 0.6
        scores = transformers.TopKLogitsWarper(options.get("top_k", 999))(None, scores)
        chances = transformers.TopPLogitsWarper(options.get("top_p", 1.0))(None, scores).softmax(-1)[0]
        counts = collections.Counter(
            model.generate(prompt, 1, temperature=0.6, seed=x, **options).tokens[0] for x in range(draws)
        )
        for token, chance in enumerate(chances.tolist()):
            assert abs(counts[token] - chance * draws) <= 5 * (chance * draws) ** 0.5 + (2 if chance else 0), options
    alone = [model.generate(prompt, 9, temperature=1.5, seed=seed).tokens for seed in (1, 2, 1)]
    together = [model.start(prompt, 9, temperature=1.5, seed=seed) for seed in (1, 2, 1)]
    while model.advance():
        pass
    assert [x.result.tokens for x in together] == alone and alone[0] == alone[2] != alone[1]


def check_errors(chat, model):
    for prompt, options, message in [
        ([], {}, "the prompt has no tokens"),
        ([5, 432], {}, "the prompt has the token 432, and the model has 432"),
        ([[1, 2]], {}, "expected a list of ids"),
        ([{"role": "user"}], {}, "message 0 must have a role and a content"),
        ([{"role": "user", "content": "\ud800"}], {}, "message 0 is not UTF-8"),
        ("a", {"temperature": float("nan")}, "temperature must be"),
        ("a", {"top_p": 1.5}, "top_p must be from 0 to 1"),
        ("a", {"max_tokens": 0}, "max_tokens must be a whole number from 1"),
    ]:
        with pytest.raises(aitbuild.Error, match=re.escape(message)):
            model.generate(prompt, **options)
    with pytest.raises(ZeroDivisionError):
        model.generate("the", on_text=lambda _: 1 / 0)
    started = [model.start("the") for _ in range(3)]
    with failing(BAD_OPTION, "all 3 of the session's sequences are taken"):
        model.generate("the")
    started[1].stop()
    assert model.generate("the", 3).tokens == chat.expected("the", 3)[0] == started[0].result.tokens
    with pytest.raises(aitbuild.Error, match="built without `task: embed`"):
        model.embed(["a"])


def check_programs(chat, _):
    def printed(*words, given=None, status=0):
        finished = subprocess.run([chat.built.runner, *words], input=given, capture_output=True)
        assert finished.returncode == status, finished.stderr
        return (finished.stderr if status else finished.stdout).decode()

    program = tasks.example_program("chat/chat.c", chat.built, chat.folder)
    assert subprocess.check_output([program, "the text"]).decode() == chat.expected(MESSAGES[1:], 64)[1] + "\n"
    assert printed("chat", "the text", "--system", "be", "--max-tokens", "9") == chat.expected(MESSAGES, 9)[1] + "\n"
    as_saved = b"\xef\xbb\xbfthe\r\ntext\r\n"
    assert printed("generate", "-", "--max-tokens", "9", given=as_saved) == chat.expected("the\ntext", 9)[1] + "\n"
    assert printed("detokenize", printed("tokenize", "--", "--a text")) == "--a text\n"
    assert "not UTF-8, at byte 1" in printed("tokenize", "-", given=b"a\xff", status=1)
    assert "--top-p cannot be '2'" in printed("generate", "a", "--top-p", "2", status=2)
    with aitbuild.connect(chat.built.runner) as remote:
        check_text_and_messages(chat, remote)


def test_a_library_that_generates(chat):
    """In one test, so that it is built once however the tests are shared out."""
    verified = {row.output for row in chat.built.verification if row.passed}
    assert verified == {"step.logits", "prefill.logits", "sample.token", "tokenize", "detokenize", "generate"}
    checks = check_text_and_messages, check_reuse_and_saving, check_full_context, check_sampling, check_errors
    for check in (*checks, check_programs):
        check(chat, chat.built.load())

    answers = chat.built.prefix / "share/chat/answers.json"
    recorded = json.loads(answers.read_text())
    recorded["answers"][-1] |= {"expected": [7] * 8, "margins": [0.1] * 8}
    answers.write_text(json.dumps(recorded))
    assert "does not match transformers" in run(chat.folder, "verify", status=1)


RULES = {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "min_new_tokens": 4, "forced_eos_token_id": 2}
RULES |= {"eos_token_id": [2, *range(200, 260)], "suppress_tokens": list(range(300, 400)), "forced_bos_token_id": 9}
RULES |= {"bad_words_ids": [[x] for x in range(20, 60)] + [[9, x] for x in range(100, 200)]}
RULES |= {"begin_suppress_tokens": list(range(60, 100))}


@pytest.mark.parametrize("family", ["bart", pytest.param("gpt2", marks=pytest.mark.thorough)])
def test_the_checkpoints_settings_and_end_tokens_apply(family, tmp_path):
    checkpoint = generator_checkpoint(tmp_path, family, RULES)
    reference, settings = tasks.class_of(family).from_pretrained(checkpoint), checkpoint / "generation_config.json"
    settings.write_text(settings.read_text(), encoding="utf-8-sig", newline="\r\n")  # as Notepad saves it
    model = build_task(tmp_path, checkpoint, "generate").load()
    prompts = [random_ids(length, length) for length in range(1, 12)]
    results = [model.generate(prompt, 10) for prompt in prompts]
    assert [x.tokens for x in results] == [greedy(reference, prompt, 10) for prompt in prompts]
    assert {x.state for x in results} == {"ended"} and {x.tokens[-1] for x in results} > {2}
    with pytest.raises(aitbuild.Error, match="has no tokenizer"):
        model.generate("text")


@pytest.mark.thorough
def test_init_picks_the_task_and_a_new_template_compiles_nothing(tmp_path):
    checkpoint = generator_checkpoint(tmp_path, "llama", tokenizer=tasks.chat_tokenizer())
    assert "task: {kind: generate, context: 128, sequences: 1}" in run(tmp_path, "init", "checkpoint")
    run(tmp_path, "-t", "cpu", "--set", "options.quantize={weights: int8, tolerance: 1}")
    (checkpoint / "chat_template.jinja").write_text("<s>" + tasks.tokenizing.CHATML)
    found = answer(tmp_path, "-t", "cpu", "--set", "options.quantize={weights: int8, tolerance: 1}")
    assert "compile" not in {step["kind"] for step in found["steps"]}
    assert aitbuild.load(found["artifacts"][0]["library"]).tokenize(MESSAGES)[0] == 1
    (tmp_path / "text.txt").write_text("the library reads a text and writes the next words")
    scores = answer(tmp_path, "accuracy", "-t", "cpu", "--text", "text.txt")["language"]
    assert scores["perplexity"] == pytest.approx(scores["original_perplexity"], rel=1e-4)


@pytest.mark.thorough
def test_an_adapter_is_merged(tmp_path):
    peft = pytest.importorskip("peft", reason="peft is not installed")
    base = transformers.AutoModelForCausalLM.from_pretrained(generator_checkpoint(tmp_path, "llama"))
    adapted = peft.get_peft_model(base, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, lora_alpha=32))
    adapted.save_pretrained(tmp_path / "adapter")
    built = build_task(tmp_path, tmp_path / "adapter", "generate")
    tasks.check_generation(built.load(), adapted.eval())
    assert "lora" not in (built.work / "passes.txt").read_text()


@pytest.mark.parametrize(
    ("family", "settings", "task", "message"),
    [
        ("gpt2", {}, {"context": 129}, "task.context: the model has only 128 positions"),
        ("gpt2", {"guidance_scale": 2.0}, {}, "generation_config.json sets guidance_scale"),
        ("gpt2", {}, {"kind": "transcribe"}, "`transcribe` takes Whisper, and this model is a gpt2"),
        ("gpt_neo", {}, {"context": 32}, "takes a token's position from the number of keys"),
        ("gpt2", {}, {"kind": "embed"}, "`embed` needs a tokenizer"),
    ],
)
def test_a_model_that_cannot_be_built_says_why(family, settings, task, message, tmp_path):
    with pytest.raises(aitbuild.UsageError, match=re.escape(message)):
        tasks.export_task(tmp_path, generator_checkpoint(tmp_path, family, settings), {"kind": "generate"} | task)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("model: {huggingface: a}\ntask: generat", "did you mean 'generate'"),
        ("model: {huggingface: a}\ntask: embed\ndims: {n: {max: 2}}", "dims: the task supplies this"),
        ("model: {huggingface: a}\ntask: {kind: embed, sequences: 2}", "sequences goes with `generate`"),
        ("model: {huggingface: a}\ntask: embed\ntokenizer: absent.json", "tokenizer: there is no file"),
        ("model: {source: 'a:b'}\ntask: generate\ntokenizer: yes", "only model.huggingface has one of its own"),
        ("model: {huggingface: q4.GGUF}\ntask: generate", "is a GGUF file, which aitbuild does not read. Bring"),
    ],
)
def test_a_wrong_manifest_is_explained(keys, message, tmp_path):
    (tmp_path / "build.yaml").write_text(f"name: model\n{keys}\n")
    assert message in run(tmp_path, status=2)
    assert "is an ONNX file" in run(tmp_path, "init", "model.onnx", "--force", status=2)
