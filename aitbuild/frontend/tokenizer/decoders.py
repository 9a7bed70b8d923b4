"""A decoder as a list of the stages in static/tokenizer/decoder.h."""

from collections.abc import Iterator, Mapping
from typing import Any

from aitbuild.formats.tables import Tables
from aitbuild.frontend.tokenizer.automata import automaton, pattern_of
from aitbuild.frontend.tokenizer.normalisers import byte_letters
from aitbuild.frontend.tokenizer.refusal import UnmatchedError

_CLOSED_UP = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")  # in this order


def stages_of(part: Mapping[str, Any] | None, cleans_up: bool, removed: str | None) -> list[Tables]:
    """The other arguments are what transformers does afterwards: closing up spaces, and removing a pattern."""
    stages, is_joined = [], False
    for stage in [{"kind": "spaces"}] if part is None else _stages(part):
        works_on_joined_text = stage["kind"] in ("replace", "join") or (stage["kind"] == "strip" and not stage["stop"])
        if is_joined and not works_on_joined_text:
            raise UnmatchedError(f"the decoder {stage['name']}, after one that has joined the tokens")
        if stage["kind"] != "join":
            stages.append({**stage, "is_joined": is_joined})
        is_joined |= stage["kind"] in ("join", "bytes")
    last = [_replace(text, text.strip()) for text in _CLOSED_UP] if cleans_up else []
    if removed:
        last.append({"kind": "replace", "pattern": automaton(removed), "text": ""})
    return [*stages, *({**stage, "is_joined": True} for stage in last)]


def _stages(part: Mapping[str, Any]) -> Iterator[Tables]:
    named = {"name": part["type"]}
    match part:
        case {"type": "Sequence", "decoders": inner}:
            for each in inner:
                yield from _stages(each)
        case {"type": "ByteLevel"}:
            yield named | {"kind": "bytes", "letters": byte_letters()}
        case {"type": "ByteFallback"}:
            yield named | {"kind": "fallback"}
        case {"type": "Fuse"}:
            yield {"kind": "join"}
        case {"type": "Replace", "pattern": pattern, "content": content}:
            yield {"kind": "replace", "pattern": pattern_of(pattern), "text": content}
        case {"type": "Strip", "content": content, "start": start, "stop": stop}:
            yield named | {"kind": "strip", "text": content, "start": start, "stop": stop}
        case {"type": "Metaspace", "replacement": mark, "prepend_scheme": scheme}:
            yield named | {"kind": "metaspace", "text": mark, "start": scheme != "never"}
        case {"type": "BPEDecoder", "suffix": suffix} if suffix:
            yield named | {"kind": "suffix", "text": suffix}
        case {"type": "WordPiece", "prefix": prefix, "cleanup": cleans_up}:
            yield named | {"kind": "spaces", "text": prefix}
            for text in _CLOSED_UP if cleans_up else ():
                yield _replace(text, text.strip())
                if text == " 'm":
                    yield _replace(" do not", " don't")
        case _:
            raise UnmatchedError(f"the decoder {part['type']}")


def _replace(old: str, new: str) -> Tables:
    return {"kind": "replace", "pattern": {"text": old}, "text": new}
