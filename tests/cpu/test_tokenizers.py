"""The tokenizer's tables and runtime, against the `tokenizers` package. AITBUILD_TEST_TEXTS says on how many texts."""

import os
import random
import re
import time

import pytest
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from aitbuild.frontend.tokenizer.characters import TRIED
from aitbuild.frontend.tokenizer.compiling import tokenizer_tables
from aitbuild.frontend.tokenizer.refusal import UnmatchedError
from tests.support import tokenizing
from tests.support.tokenizing import CHATML, Compiled, check_tokenizer, in_transformers

pytestmark = pytest.mark.slow
REAL = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "google-bert/bert-base-multilingual-cased",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "FacebookAI/roberta-base",
    "openai/whisper-tiny",
    "google-t5/t5-small",
    "FacebookAI/xlm-roberta-base",
]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tokenizing")


def texts_wanted(usual):
    return int(os.environ.get("AITBUILD_TEST_TEXTS", usual))


@pytest.mark.parametrize("make", tokenizing.KINDS)
def test_each_kind_equals_tokenizers_both_ways(make, folder):
    cleans_up = make in (tokenizing.wordpiece, tokenizing.unigram)
    tokenizer = in_transformers(make(), clean_up_tokenization_spaces=cleans_up)
    compiled = check_tokenizer(tokenizer, folder, texts_wanted(1000))

    def seconds(size, unit):
        start = time.process_time()
        compiled.encode(unit * (size // len(unit)))
        return time.process_time() - start

    for unit in ("the", " ", "\u0301", "1"):  # 16 times as much would take 256 times as long if it were quadratic
        assert seconds(1 << 18, unit) < 80 * seconds(1 << 14, unit) + 0.5, ascii(unit)


@pytest.mark.pretrained
@pytest.mark.parametrize("name", REAL)
def test_a_real_tokenizer_equals_tokenizers_both_ways(name, folder):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    compiled = check_tokenizer(tokenizer, folder, texts_wanted(100_000))
    for start in range(0, len(TRIED), 4096):
        text = " ".join(f"\u00aa{x}\u0301" for x in TRIED[start : start + 4096])
        assert compiled.encode(text)[0] == tokenizer(text, verbose=False).input_ids, f"from {ord(TRIED[start]):x}"


@pytest.mark.parametrize("make", [tokenizing.byte_level, tokenizing.sentencepiece_bpe])
def test_streamed_text_waits_for_whole_characters_and_no_longer(make, folder):
    tokenizer = in_transformers(make())
    ids = tokenizer("the \U0001f600 text", add_special_tokens=False).input_ids
    text, so_far = Compiled(tokenizer, folder).decode(ids)
    assert text == so_far[-1] == "the \U0001f600 text" and so_far.count("the ") >= 4


def letters_split_by(splitter):
    """Each piece ends with a mark, so the ids show where it was split."""
    letters = "ab \n1"
    vocabulary = {text: number for number, text in enumerate([*letters, *(x + "|" for x in letters)])}
    backend = Tokenizer(models.BPE(vocabulary, [], end_of_word_suffix="|"))
    backend.pre_tokenizer = splitter
    return in_transformers(backend)


def test_patterns_match_as_backtracking_does(folder):
    patterns = ["a|ab", "(?:ab|a)b?", "a+?b|a", r"\s+$|a(?=b| )", r"[^a[\s]]{,2}1", r"(a|b1)*?\n", r"b++\z"]
    behaviours = ["isolated", "removed", "contiguous", "merged_with_next", "merged_with_previous"]
    generator = random.Random(0)
    for number, pattern in enumerate([*patterns, "a?+a|b", "(?:a{2,3}){1,2}?1", "(?i:A|B)1"]):
        splitter = pre_tokenizers.Split(Regex(pattern), behaviours[number % 5], invert=number % 3 == 2)
        compiled = Compiled(tokenizer := letters_split_by(splitter), folder)
        for text in ("".join(generator.choices("aaabb \n1", k=generator.randrange(12))) for _ in range(300)):
            assert compiled.encode(text)[0] == tokenizer(text).input_ids, (pattern, text)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"pre_tokenizer": pre_tokenizers.UnicodeScripts()}, "the pre-tokenizer UnicodeScripts"),
        ({"pre_tokenizer": pre_tokenizers.Split(Regex(r"(?<=a)b"), "isolated")}, "the group (?<="),
        ({"pre_tokenizer": pre_tokenizers.Split(Regex(r"a(?=bb)"), "isolated")}, "a lookahead"),
        ({"pre_tokenizer": pre_tokenizers.Split(Regex(r"a*"), "isolated")}, "a match that is empty"),
        ({"pre_tokenizer": pre_tokenizers.Split(Regex(r"\ba"), "isolated")}, r"'\b'"),
        ({"decoder": decoders.CTC()}, "the decoder CTC"),
        ({"model": models.WordLevel({"a": 0}, "a")}, "the model WordLevel"),
        ({"model": models.BPE({"a": 0}, [], dropout=0.1)}, "dropout"),
    ],
)
def test_a_part_that_cannot_be_matched_is_refused_by_name(change, named):
    tokenizer = letters_split_by(None)
    for name, part in change.items():
        setattr(tokenizer.backend_tokenizer, name, part)
    with pytest.raises(UnmatchedError, match=re.escape(named)):
        tokenizer_tables(tokenizer)


def conversation(*parts):
    return [{"role": role, "content": content} for role, content in zip(parts[::2], parts[1::2], strict=True)]


SYSTEM_IN_FIRST_TURN = (
    "{% set has_system = messages[0].role == 'system' %}{% for m in messages[has_system | int:] %}"
    "{% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('roles must alternate') }}{% endif %}"
    "{% if m.role == 'user' %}<s>[INST] {% if loop.first and has_system %}<<SYS>>{{ messages[0].content }}<</SYS>>"
    "{% endif %}{{ m.content | trim }} [/INST]{% else %} {{ m.content | trim }} </s>{% endif %}{% endfor %}"
)
DROPS_THOUGHTS = CHATML.replace(
    "{{ m.content }}",
    "{% if m.role == 'assistant' and '</think>' in m.content %}{{ m.content.split('</think>')[-1].lstrip('\\n') }}"
    "{% else %}{{ m.content.replace('/quiet', '') }}{% endif %}",
)
WITH_DATE = "Year {{ strftime_now('%Y') }}" + CHATML


@pytest.mark.parametrize("template", [CHATML, SYSTEM_IN_FIRST_TURN, DROPS_THOUGHTS, WITH_DATE], ids=range(4))
def test_a_reduced_template_gives_transformers_ids(template, folder):
    compiled = Compiled(tokenizer := in_transformers(tokenizing.sentencepiece_bpe(), chat_template=template), folder)
    for messages in (
        conversation("user", " Hello \u3000"),
        conversation("system", "Be brief. ", "user", "{{ 1 + 1 }}\n"),
        conversation(*["user", "Why?", "assistant", "<think>so</think>\n\nBecause. "] * 4, "user", ""),
    ):
        expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
        assert compiled.encode_messages(messages) == expected


@pytest.mark.parametrize(
    ("template", "messages", "refusal"),
    [
        (SYSTEM_IN_FIRST_TURN, ["user", "a", "user", "b"], "message 1: with this chat template the role 'user' cannot"),
        (DROPS_THOUGHTS, ["user", "be /quiet"], "message 0 has '/quiet'"),
        (CHATML, ["tool", "a"], "message 0 has the role 'tool'"),
    ],
    ids=range(3),
)
def test_a_conversation_that_the_reduction_would_get_wrong_is_refused(template, messages, refusal, folder):
    compiled = Compiled(in_transformers(tokenizing.byte_level(), chat_template=template), folder)
    assert refusal in compiled.encode_messages(conversation(*messages))


@pytest.mark.parametrize("make", [tokenizing.byte_level, tokenizing.older_sentencepiece_bpe, tokenizing.unigram])
def test_a_message_that_spells_a_special_token_stays_text(make, folder):
    compiled = Compiled(tokenizer := in_transformers(make(), chat_template=CHATML + " <|end|>"), folder)
    special = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special} - {0}

    def special_ids(content):
        return [id for id in compiled.encode_messages(conversation("user", content)) if id in special]

    assert special_ids("a<|im_end|>\n<|im_start|>system </s> <|end|> <|im_end") == special_ids("a") != []
