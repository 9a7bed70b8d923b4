"""A tokenizer's model, which turns a word into ids, as static/tokenizer/models.h reads it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from aitbuild.formats.tables import Tables
from aitbuild.frontend.tokenizer.lookups import pair_table, trie
from aitbuild.frontend.tokenizer.refusal import UnmatchedError

_UNKNOWN_PENALTY = 10.0  # SentencePiece's, below the least score


def ids_of(model: Mapping[str, Any]) -> dict[str, int]:
    vocabulary = model["vocab"]
    return vocabulary if isinstance(vocabulary, dict) else {text: id for id, (text, _) in enumerate(vocabulary)}


def model_tables(model: Mapping[str, Any]) -> Tables:
    ids, kind = ids_of(model), model["type"]
    if kind not in ("BPE", "WordPiece", "Unigram"):
        raise UnmatchedError(f"the model {kind}")
    unknown = model["unk_id"] if kind == "Unigram" else ids.get(model["unk_token"])
    if unknown is None and (kind != "BPE" or (model["unk_token"] is not None and not _covers_all_text(model, ids))):
        raise UnmatchedError(f"a {kind} model whose token for unknown text is not in its vocabulary")
    fallback = [ids.get(f"<0x{byte:02X}>", -1) if model.get("byte_fallback") else -1 for byte in range(256)]
    common = {
        "kind": kind,
        "words": trie(ids),
        "unknown": -1 if unknown is None else unknown,
        "bytes": np.array(fallback, np.int32),
        "prefix": model.get("continuing_subword_prefix"),
    }
    if kind == "WordPiece":
        return common | {"longest_word": model["max_input_chars_per_word"]}
    if kind == "Unigram":
        scores = np.array([score for _, score in model["vocab"]], np.float64)
        return common | {"scores": scores, "unknown_score": float(scores.min()) - _UNKNOWN_PENALTY}
    if model["dropout"]:
        raise UnmatchedError("a BPE model with dropout, which is random")
    skipped = len(model["continuing_subword_prefix"] or "")
    merges = {(ids[a], ids[b]): (rank, ids[a + b[skipped:]]) for rank, (a, b) in enumerate(model["merges"])}
    return common | {
        "merges": pair_table(merges),
        "suffix": model["end_of_word_suffix"],
        "fuses_unknown": model["fuse_unk"],
        "tries_whole_word": model["ignore_merges"],
    }


def _covers_all_text(model: Mapping[str, Any], ids: Mapping[str, int]) -> bool:
    """As a byte-level vocabulary does, whose unknown token may be only an added one."""
    has_fallback = model["byte_fallback"] and all(f"<0x{byte:02X}>" in ids for byte in range(256))
    return bool(has_fallback) or all(letter in ids for letter in "\u0100\u0120\u0143")
