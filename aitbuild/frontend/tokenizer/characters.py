"""What the `tokenizers` package does to each character, found by trying them all.

Its parts follow several versions of Unicode, and none need be Python's. Asking it gives exactly its own behaviour.
"""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np
from tokenizers import Regex, normalizers, pre_tokenizers

from aitbuild.formats.arrays import Array
from aitbuild.formats.tables import Tables
from aitbuild.frontend.tokenizer.lookups import character_table, pair_table

CODE_POINTS = 0x110000
# Each character of these ranges is tried. Any other is unassigned or private, and acts as the last one tried before it.
_TRIED = ((0, 0xD800), (0xE000, 0x34001), (0xE0000, 0xE1001), (0xF0000, 0xF0001), (0xFFFFE, 0x100001))
_CODES = np.concatenate([*(np.arange(*ends) for ends in _TRIED), [0x10FFFE]])
TRIED = "".join(map(chr, _CODES))
_SEPARATOR = "qj"  # which no normaliser changes, or makes of one character
_LAST_MARK, _FIRST_MARK = "\u0345", "\u0334"  # of the greatest and the least combining class


def for_all_code_points(tried: Array) -> Array:
    """From a value for each character of TRIED."""
    return np.repeat(tried, np.diff(_CODES, append=CODE_POINTS))


def among(characters: Iterable[str]) -> Array:
    """For each character of TRIED, whether it is one of these."""
    return np.isin(_CODES, np.fromiter(map(ord, characters), np.int64))


@cache
def matching(pattern: str) -> Array:
    """For each character of TRIED, whether a regular expression for one character matches it."""
    return ~among(normalizers.Replace(Regex(f"(?:{pattern})+"), "").normalize_str(TRIED))


@cache
def whitespace() -> Array:
    return _removed_by(pre_tokenizers.WhitespaceSplit())


@cache
def punctuation() -> Array:
    return _removed_by(pre_tokenizers.Punctuation("removed"))


@cache
def digits() -> Array:
    pieces = pre_tokenizers.Digits(individual_digits=True).pre_tokenize_str("".join(x * 2 for x in TRIED))
    return among(piece for piece, _ in pieces if len(piece) == 1)


@cache
def word_characters() -> Array:
    pieces = pre_tokenizers.Whitespace().pre_tokenize_str("-".join(TRIED))
    return among(piece for piece, _ in pieces if len(piece) == 1 and piece != "-")


def _removed_by(splitter: Any) -> Array:
    return ~among("".join(piece for piece, _ in splitter.pre_tokenize_str(TRIED)))


def each_normalised(normalise: Callable[[str], str]) -> list[str]:
    """For each character of TRIED, what it becomes when it stands alone."""
    return normalise(_SEPARATOR.join(TRIED)).split(_SEPARATOR)


def mapping(results: Iterable[str]) -> Tables:
    """A character's entry is 0 if it stays, and otherwise its replacement's offset * 256 + size + 1."""
    entries, texts = np.zeros(len(TRIED), np.uint32), bytearray()
    for number, (character, result) in enumerate(zip(TRIED, results, strict=True)):
        if result != character:
            entries[number] = len(texts) << 8 | len(result.encode()) + 1 if result else 1
            texts += result.encode()
    return {"kind": "map", "entries": character_table(for_all_code_points(entries)), "texts": texts}


@cache
def combining_classes() -> Tables:
    """Numbers in the order of Unicode's classes, and 0 for a character that nothing is moved past."""
    decompose = normalizers.NFD().normalize_str
    plain = [x for x, result in zip(TRIED, each_normalised(decompose), strict=True) if result == x]
    trials = [_LAST_MARK + x + _FIRST_MARK for x in plain]
    results = decompose(_SEPARATOR.join(trials)).split(_SEPARATOR)
    marks = decompose("".join(x for x, trial, result in zip(plain, trials, results, strict=True) if result != trial))
    classes, number = np.zeros(CODE_POINTS, np.uint8), 1
    for earlier, mark in zip(marks[0] + marks, marks, strict=False):
        if decompose(mark + earlier) != mark + earlier:
            number += 1
        classes[ord(mark)] = number
    return character_table(classes)


def compositions() -> Array:
    """Each pair of characters that NFC joins, with the result."""
    compose = normalizers.NFC().normalize_str
    parts = zip(TRIED, each_normalised(normalizers.NFD().normalize_str), strict=True)
    joined = ((x, split) for x, split in parts if len(split) > 1 and compose(split) == x)
    return pair_table({(ord(compose(split[:-1])), ord(split[-1])): (0, ord(x)) for x, split in joined})
