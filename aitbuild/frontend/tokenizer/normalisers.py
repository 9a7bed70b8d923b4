"""A normaliser as a list of the rewrites in static/tokenizer/rewrites.h."""

import base64
import struct
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from tokenizers import normalizers

from aitbuild.formats.arrays import Array
from aitbuild.formats.tables import Tables
from aitbuild.frontend.tokenizer import characters
from aitbuild.frontend.tokenizer.automata import automaton, by_property, pattern_of
from aitbuild.frontend.tokenizer.lookups import character_table
from aitbuild.frontend.tokenizer.refusal import UnmatchedError

# An extended grapheme cluster, as Unicode's annex 29 defines it. Each letter stands for a set of characters.
_CLUSTER = r"\r\n|C|P*(?:L*(?:V+|AV*|B)T*|L+|T+|RR|X(?:E*ZX)*|K(?:[IJ]*I[IJ]*K)+|O)M*".replace("[IJ]", "(?:I|J)")
_PROPERTIES = {
    "C": r"[\p{GCB=Control}\r\n]",
    "O": r"[^\p{GCB=Control}\r\n]",
    "X": r"\p{Extended_Pictographic}",
    **{letter: rf"\p{{InCB={name}}}" for letter, name in zip("KIJ", ("Consonant", "Linker", "Extend"), strict=True)},
    **{letter: rf"\p{{GCB={name}}}" for letter, name in zip("LVTAB", ("L", "V", "T", "LV", "LVT"), strict=True)},
    **{letter: rf"\p{{GCB={name}}}" for letter, name in zip("PREZ", ("Prepend", "RI", "Extend", "ZWJ"), strict=True)},
}


def rewrites_of(part: Mapping[str, Any] | None) -> Iterator[Tables]:
    match part:
        case None:
            pass
        case {"type": "Sequence", "normalizers": inner}:
            for each in inner:
                yield from rewrites_of(each)
        case {"type": "Lowercase" | "StripAccents" | "Nmt" as name}:
            yield _character_by_character(getattr(normalizers, name)())
        case {"type": "NFD" | "NFKD" | "NFC" | "NFKC" as name}:
            yield _character_by_character(normalizers.NFKD() if "K" in name else normalizers.NFD())
            pairs = characters.compositions() if name.endswith("C") else None
            yield {"kind": "order", "classes": characters.combining_classes(), "compositions": pairs}
        case {"type": "BertNormalizer"}:
            yield from _bert(part)
        case {"type": "Replace", "pattern": pattern, "content": content}:
            yield {"kind": "replace", "pattern": pattern_of(pattern), "text": content}
        case {"type": "Prepend", "prepend": text}:
            yield {"kind": "prepend", "text": text, "even_if_there": True}
        case {"type": "Strip", "strip_left": left, "strip_right": right}:
            yield {"kind": "strip", "left": left, "right": right, "spaces": set_table(characters.whitespace())}
        case {"type": "ByteLevel"}:
            yield {"kind": "bytes", "letters": byte_letters()}
        case {"type": "Precompiled", "precompiled_charsmap": encoded}:
            yield _precompiled(base64.b64decode(encoded))
        case _:
            raise UnmatchedError(f"the normaliser {part['type']}")


def set_table(members: Array) -> Tables:
    return character_table(characters.for_all_code_points(members.astype(np.uint8)))


def byte_letters() -> Array:
    """The letter that stands for each byte in a byte-level vocabulary. Those that print stand for themselves."""
    codes = np.arange(256, dtype=np.uint16)
    is_hidden = (codes <= 32) | ((codes >= 127) & (codes <= 160)) | (codes == 173)
    codes[is_hidden] = 256 + np.arange(is_hidden.sum())
    return codes


def _character_by_character(normaliser: Any) -> Tables:
    return characters.mapping(characters.each_normalised(normaliser.normalize_str))


def _bert(part: Mapping[str, Any]) -> Iterator[Tables]:
    strips_accents = part["lowercase"] if part["strip_accents"] is None else part["strip_accents"]
    cleaning = normalizers.BertNormalizer(part["clean_text"], part["handle_chinese_chars"], False, False)
    yield _character_by_character(cleaning)
    if strips_accents:
        yield from rewrites_of({"type": "NFD"})
    if strips_accents or part["lowercase"]:
        yield _character_by_character(normalizers.BertNormalizer(False, False, strips_accents, part["lowercase"]))


def _precompiled(rules: bytes) -> Tables:
    """SentencePiece's: the size of a double-array trie, that trie, and the replacements."""
    end = 4 + int.from_bytes(rules[:4], "little")
    sets = {letter: by_property(pattern) for letter, pattern in _PROPERTIES.items()} | {"M": _joining_marks()}
    return {"kind": "precompiled", "trie": rules[4:end], "texts": rules[end:], "clusters": automaton(_CLUSTER, sets)}


def _joining_marks() -> Array:
    """The characters that stay in the cluster before them. Rules that remove `a` remove its whole cluster."""
    units, node = np.zeros(1024, np.uint32), 256 ^ ord("a")
    units[0], units[node], units[node ^ 512] = 256 << 10, 512 << 10 | 1 << 8 | ord("a"), 1 << 31
    remove = normalizers.Precompiled(struct.pack("<I", units.nbytes) + units.tobytes() + b"\0").normalize_str
    return ~characters.among("a" + remove("".join(f"a{x}\n" for x in characters.TRIED)))
