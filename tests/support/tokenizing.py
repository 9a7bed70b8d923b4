"""Small tokenizers of every kind, and the tokenizer's runtime to compare them with."""

import ctypes
import functools
import json
import random
import struct
import subprocess

import numpy as np
import tokenizers
import transformers
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors, trainers

from aitbuild.formats.tables import encode_tables
from aitbuild.frontend.tokenizer.answers import random_text
from aitbuild.frontend.tokenizer.chat import reduce_template
from aitbuild.frontend.tokenizer.compiling import tokenizer_tables
from tests.support.building import ROOT

LLAMA_3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]


def _trained(model, trainer, normaliser, splitter, decoder, size=420, **options):
    backend, generator = tokenizers.Tokenizer(model), random.Random(1)
    backend.normalizer, backend.pre_tokenizer, backend.decoder = normaliser, splitter, decoder
    common = [text for text in (random_text(generator, []) for _ in range(600)) if text.isascii()] * 20
    corpus = [*common, "the library reads a text and writes the next words \u00e9t\u00e9 \u4e16\u754c"] * 2
    backend.train_from_iterator(
        corpus, trainer(vocab_size=size, special_tokens=SPECIAL, show_progress=False, **options)
    )
    return backend


def _with_byte_fallback(backend):
    described = json.loads(backend.to_str())
    vocabulary, names = described["model"]["vocab"], [f"<0x{byte:02X}>" for byte in range(256)]
    if isinstance(vocabulary, dict):
        vocabulary |= {name: len(vocabulary) + byte for byte, name in enumerate(names)}
    else:
        vocabulary += [[name, 0.0] for name in names]
    described["model"]["byte_fallback"] = True
    return tokenizers.Tokenizer.from_str(json.dumps(described))


def precompiled(rules):
    """SentencePiece's double array, with a block of its own for each node."""
    prefixes = sorted({old.encode()[:size] for old in rules for size in range(len(old.encode()) + 1)})
    blocks = {prefix: 256 * (number + 1) for number, prefix in enumerate(prefixes)}
    units, texts = np.zeros(256 * (len(prefixes) + 1), np.uint32), b""
    units[0] = blocks[b""] << 10
    for prefix in prefixes[1:]:
        place, new = blocks[prefix[:-1]] ^ prefix[-1], rules.get(prefix.decode(errors="replace"))
        units[place] = (place ^ blocks[prefix]) << 10 | (256 if new is not None else 0) | prefix[-1]
        if new is not None:
            units[blocks[prefix]], texts = 1 << 31 | len(texts), texts + new.encode() + b"\0"
    return normalizers.Precompiled(struct.pack("<I", units.nbytes) + units.tobytes() + texts)


def wordpiece():
    parts = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    backend = _trained(models.WordPiece(unk_token="<unk>"), trainers.WordPieceTrainer, *parts)
    backend.post_processor = processors.BertProcessing(("</s>", 2), ("<s>", 1))
    return backend


def byte_level():
    splitter, alphabet = pre_tokenizers.ByteLevel(add_prefix_space=False), pre_tokenizers.ByteLevel.alphabet()
    return _trained(models.BPE(), trainers.BpeTrainer, None, splitter, decoders.ByteLevel(), initial_alphabet=alphabet)


def byte_level_with_own_pattern():
    backend = byte_level()
    backend.normalizer = normalizers.NFC()
    steps = [pre_tokenizers.Split(Regex(LLAMA_3), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    backend.pre_tokenizer, backend.model.ignore_merges = pre_tokenizers.Sequence(steps), True
    backend.add_tokens([AddedToken("the", single_word=True), AddedToken("--", lstrip=True, rstrip=True), "  "])
    return backend


def sentencepiece_bpe():
    stages = [decoders.Replace("\u2581", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    parts = None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False), decoders.Sequence(stages)
    backend = _with_byte_fallback(_trained(models.BPE(unk_token="<unk>", fuse_unk=True), trainers.BpeTrainer, *parts))
    backend.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s>:1 $B:1", [("<s>", 1)])
    return backend


def older_sentencepiece_bpe():
    backend = sentencepiece_bpe()
    backend.normalizer = normalizers.Sequence([normalizers.Prepend("\u2581"), normalizers.Replace(" ", "\u2581")])
    backend.pre_tokenizer = None
    backend.add_special_tokens([AddedToken("<|end|>", normalized=True)])
    return backend


def unigram():
    rules = precompiled(
        {"\uff21": "A", "e\u0301": "\u00e9", "\t": " ", "\r": " ", "\u200b": "", "\u00a9": "(c)", "H": "h"}
    )
    normaliser = normalizers.Sequence([rules, normalizers.Strip(False, True), normalizers.Replace(Regex(" {2,}"), " ")])
    parts = normaliser, pre_tokenizers.Metaspace(), decoders.Metaspace()
    backend = _trained(models.Unigram(), trainers.UnigramTrainer, *parts, size=200, unk_token="<unk>")
    backend.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    return backend


def unigram_with_bytes():
    backend = _with_byte_fallback(unigram())
    backend.normalizer = normalizers.Sequence([normalizers.Nmt(), normalizers.NFKD(), normalizers.StripAccents()])
    steps = [pre_tokenizers.Digits(), pre_tokenizers.Punctuation("merged_with_previous"), backend.pre_tokenizer]
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.Sequence(steps), None
    return backend


def bpe_with_word_ends():
    normaliser = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    parts = normaliser, pre_tokenizers.Whitespace(), decoders.BPEDecoder()
    return _trained(models.BPE(unk_token="<unk>"), trainers.BpeTrainer, *parts, end_of_word_suffix="</w>")


KINDS = (
    *(wordpiece, byte_level, byte_level_with_own_pattern, sentencepiece_bpe, older_sentencepiece_bpe),
    *(unigram, unigram_with_bytes, bpe_with_word_ends),
)


def in_transformers(backend, **options):
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **options)


def tables_of(tokenizer):
    chat = reduce_template(tokenizer).tables() if tokenizer.chat_template else None
    return encode_tables({**tokenizer_tables(tokenizer), "chat": chat})


@functools.cache
def _runtime(folder):
    source, library = ROOT / "tests/programs/tokenizing.cpp", folder / "libtokenizing.so"
    subprocess.run(
        ["c++", "-std=c++17", "-O1", "-shared", "-fPIC", f"-I{ROOT}/static", source, "-o", library], check=True
    )
    runtime = ctypes.CDLL(str(library))
    runtime.last_ids.restype = runtime.last_types.restype = ctypes.POINTER(ctypes.c_int64)
    runtime.last_text.restype = ctypes.c_void_p
    return runtime


class Compiled:
    """Only the latest one works."""

    def __init__(self, tokenizer, folder):
        self._runtime, self._image = _runtime(folder), tables_of(tokenizer)
        self._runtime.open_tables(self._image)

    def encode(self, text, pair=""):
        first, second = text.encode(), pair.encode()
        count = self._runtime.encode(first, ctypes.c_size_t(len(first)), second, ctypes.c_size_t(len(second)))
        return self._runtime.last_ids()[:count], self._runtime.last_types()[:count]

    def encode_messages(self, messages):
        """Or the message that refuses them."""
        parts = (ctypes.c_char_p * (2 * len(messages)))(*(x[key].encode() for x in messages for key in x))
        count = self._runtime.encode_messages(parts, ctypes.c_size_t(len(messages)))
        return self._runtime.last_ids()[:count] if count >= 0 else self._text(-count).decode()

    def decode(self, ids):
        """Also gives the text that was out after each token."""
        text = self._text(self._runtime.decode((ctypes.c_int64 * len(ids))(*ids), ctypes.c_size_t(len(ids))))
        return text.decode(), [text[:size].decode() for size in self._runtime.last_ids()[: len(ids)]]

    def _text(self, size):
        return ctypes.string_at(self._runtime.last_text(), size)


def check_tokenizer(tokenizer, folder, count):
    compiled, generator = Compiled(tokenizer, folder), random.Random(7)
    added, size = sorted(tokenizer.get_added_vocab()), len(tokenizer)
    for number in range(count):
        texts = [random_text(generator, added) for _ in range(1 if number % 5 else 2)]
        expected = tokenizer(*texts, return_token_type_ids=True, verbose=False)
        assert compiled.encode(*texts) == (expected.input_ids, expected.token_type_ids), ascii(texts)
        for ids in (expected.input_ids, [generator.randrange(size + 2) for _ in range(8)]):
            assert compiled.decode(ids)[0] == tokenizer.decode(ids, skip_special_tokens=True), ids
    return compiled
