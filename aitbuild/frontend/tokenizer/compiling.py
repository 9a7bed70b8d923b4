"""A whole tokenizer as tables."""

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tokenizers

from aitbuild.formats.arrays import Array
from aitbuild.formats.tables import Tables
from aitbuild.frontend.tokenizer import characters
from aitbuild.frontend.tokenizer.decoders import stages_of
from aitbuild.frontend.tokenizer.lookups import trie
from aitbuild.frontend.tokenizer.normalisers import rewrites_of, set_table
from aitbuild.frontend.tokenizer.refusal import UnmatchedError
from aitbuild.frontend.tokenizer.splitters import steps_of
from aitbuild.frontend.tokenizer.vocabularies import ids_of, model_tables

_FLAGS = {"special": 1, "lstrip": 2, "rstrip": 4, "single_word": 8}
_IS_SKIPPED = 16  # in decoding
_FIRST_TEXT = -1  # in a template; the second is -2
_KEEPING_THE_START = ("NFC", "NFD", "Lowercase", "Prepend")


def tokenizer_tables(tokenizer: Any) -> Tables:
    """Of a tokenizer of transformers."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UnmatchedError(f"the class {type(tokenizer).__name__}, which has no tokenizer.json")
    text = tokenizer.backend_tokenizer.to_str()
    backend, described = tokenizers.Tokenizer.from_str(text), json.loads(text)
    backend.no_padding()
    backend.no_truncation()
    steps = list(steps_of(described["pre_tokenizer"]))
    if any(step.get("only_at_start") for step in steps) and not _keeps_the_start(described["normalizer"]):
        raise UnmatchedError("Metaspace with prepend_scheme 'first', after a normaliser that may remove text")
    removed = getattr(tokenizer, "timestamp_pat", None)  # Whisper's
    return {
        "normaliser": list(rewrites_of(described["normalizer"])),
        "splitter": steps,
        "model": model_tables(described["model"]),
        "single": _template(backend, 1),
        "pair": _template(backend, 2),
        "decoder": stages_of(described["decoder"], _cleans_up(tokenizer), removed and removed.pattern),
        "prompt_marks": _prompt_marks(tokenizer),
        "splits_special_tokens": bool(tokenizer.split_special_tokens),
        **_tokens(described["added_tokens"], ids_of(described["model"]), backend.normalizer),
    }


def _prompt_marks(tokenizer: Any) -> Array | None:
    """The ids around a leading prompt, which Whisper's `decode` leaves out."""
    if not hasattr(tokenizer, "_strip_prompt"):
        return None
    return np.array(tokenizer.convert_tokens_to_ids(["<|startofprev|>", "<|startoftranscript|>"]), np.int32)


def _keeps_the_start(normaliser: Mapping[str, Any] | None) -> bool:
    if normaliser is None or normaliser["type"] == "Sequence":
        return normaliser is None or all(map(_keeps_the_start, normaliser["normalizers"]))
    if normaliser["type"] == "Replace":
        return len(normaliser["pattern"].get("String", "")) == len(normaliser["content"]) == 1
    return normaliser["type"] in _KEEPING_THE_START


def _cleans_up(tokenizer: Any) -> bool:
    """Whether `decode` closes up spaces. Some releases of transformers ignore the setting for some models."""
    ids = tokenizer.encode("a . b , c !", add_special_tokens=False)
    decoded = (tokenizer.decode(ids, **options) for options in ({}, {"clean_up_tokenization_spaces": False}))
    is_bpe = isinstance(tokenizer.backend_tokenizer.model, tokenizers.models.BPE)
    return len(set(decoded)) > 1 if is_bpe else bool(tokenizer.clean_up_tokenization_spaces)


def _template(backend: Any, count: int) -> Array:
    """The id and the type of each token around one text or two."""
    trials = itertools.chain("a", map(backend.id_to_token, range(backend.get_vocab_size())))
    text = next(x for x in trials if x and len(backend.encode(x, add_special_tokens=False)) == 1)
    found = backend.encode(*[text] * count)
    texts = itertools.count(_FIRST_TEXT, -1)
    rows = zip(found.ids, found.type_ids, found.special_tokens_mask, found.sequence_ids, strict=True)
    template, order = [], []
    for id, kind, is_special, number in rows:
        template.append((id if is_special else next(texts), kind))
        order += [] if is_special else [number]
    if order != list(range(count)):
        raise UnmatchedError("a post-processor that repeats, drops or swaps its texts")
    return np.array(template, np.int32)


def _tokens(added: Sequence[Mapping[str, Any]], ids: Mapping[str, int], normaliser: Any) -> Tables:
    """Each id's text and flags, and the tries that find added tokens before and after normalising."""
    texts = {id: text for text, id in ids.items()}
    for token in added:
        is_changed = token["normalized"] and normaliser is not None
        texts[token["id"]] = normaliser.normalize_str(token["content"]) if is_changed else token["content"]
    special, numbers = {x["content"] for x in added if x["special"]}, range(max(texts) + 1)
    flags = np.array([_IS_SKIPPED if id not in texts or texts[id] in special else 0 for id in numbers], np.uint8)
    for token in added:
        flags[token["id"]] |= sum(bit for name, bit in _FLAGS.items() if token[name])
    encoded = [texts.get(id, "").encode() for id in numbers]
    strips, needs_words = (
        any(x[name] for x in added for name in names) for names in (("lstrip", "rstrip"), ("single_word",))
    )
    return {
        "texts": b"".join(encoded),
        "starts": np.cumsum([0, *map(len, encoded)]).astype(np.uint32),
        "flags": flags,
        "raw_tokens": trie({texts[x["id"]]: x["id"] for x in added if not x["normalized"]}),
        "normalised_tokens": trie({texts[x["id"]]: x["id"] for x in added if x["normalized"]}),
        "spaces": set_table(characters.whitespace()) if strips else None,
        "word_characters": set_table(characters.word_characters()) if needs_words else None,
    }
