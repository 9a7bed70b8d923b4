"""A pre-tokenizer as a list of steps. Each splits a piece of text, or rewrites it as a normaliser does."""

from collections.abc import Iterator, Mapping
from typing import Any

from aitbuild.formats.tables import Tables
from aitbuild.frontend.tokenizer import characters
from aitbuild.frontend.tokenizer.automata import automaton, pattern_of
from aitbuild.frontend.tokenizer.normalisers import rewrites_of
from aitbuild.frontend.tokenizer.refusal import UnmatchedError

_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def steps_of(part: Mapping[str, Any] | None) -> Iterator[Tables]:
    match part:
        case None:
            pass
        case {"type": "Sequence", "pretokenizers": inner}:
            for each in inner:
                yield from steps_of(each)
        case {"type": "Split", "pattern": pattern, "behavior": behaviour, "invert": inverts}:
            yield _split(pattern_of(pattern), behaviour, inverts)
        case {"type": "CharDelimiterSplit", "delimiter": delimiter}:
            yield _split({"text": delimiter}, "Removed")
        case {"type": "WhitespaceSplit"}:
            yield _split(automaton("S+", {"S": characters.whitespace()}), "Removed")
        case {"type": "Whitespace"}:
            words = characters.word_characters()
            yield _split(automaton("W+|O+", {"W": words, "O": ~words & ~characters.whitespace()}), "Removed", True)
        case {"type": "Punctuation", "behavior": behaviour}:
            yield _split(automaton("P", {"P": characters.punctuation()}), behaviour)
        case {"type": "Digits", "individual_digits": are_apart}:
            yield _split(automaton("D", {"D": characters.digits()}), "Isolated" if are_apart else "Contiguous")
        case {"type": "BertPreTokenizer"}:
            yield from steps_of({"type": "WhitespaceSplit"})
            yield from steps_of({"type": "Punctuation", "behavior": "Isolated"})
        case {"type": "ByteLevel"}:
            if part["add_prefix_space"]:
                yield {"kind": "prepend", "text": " "}
            if part["use_regex"]:
                yield _split(automaton(_GPT2), "Isolated")
            yield from rewrites_of(part)
        case {"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme}:
            yield {"kind": "replace", "pattern": {"text": " "}, "text": mark}
            if scheme != "never":
                yield {"kind": "prepend", "text": mark, "only_at_start": scheme == "first"}
            if part["split"]:
                yield _split({"text": mark}, "MergedWithNext")
        case _:
            raise UnmatchedError(f"the pre-tokenizer {part['type']}")


def _split(pattern: Tables, behaviour: str, inverts: bool = False) -> Tables:
    return {"kind": "split", "pattern": pattern, "behaviour": behaviour, "inverts": inverts}
