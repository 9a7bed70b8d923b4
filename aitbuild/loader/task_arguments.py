"""Checks the arguments of a task's Python methods, and gives them the types that the C API takes."""

import numbers
import os
import secrets
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.loader.task_calls import Message, Prompt, Sampling
from aitbuild.support.errors import Error
from aitbuild.support.files import file_errors


def as_utf8(text: Any, name: str) -> bytes:
    """A lone surrogate is passed on, for the library to refuse."""
    if not isinstance(text, str | bytes):
        raise Error(f"{name} must be a str, not a {type(text).__name__}")
    return text if isinstance(text, bytes) else text.encode(errors="surrogatepass")


def as_name(text: Any, name: str) -> bytes:
    if b"\0" in (encoded := as_utf8(text, name)):
        raise Error(f"{name} has a zero byte")
    return encoded


def as_ids(ids: Any) -> Array:
    try:
        array = np.asarray(ids)
    except (ValueError, TypeError):
        array = np.asarray(None)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise Error(f"expected a list of ids, not {ids!r:.80}")
    return np.ascontiguousarray(array, np.int64)


def as_packed_ids(ids: Any) -> bytes:
    """Eight bytes for each. For a short list this is quicker than NumPy."""
    try:
        return struct.pack(f"{len(ids)}q", *ids) if isinstance(ids, list) else as_ids(ids).tobytes()
    except (struct.error, TypeError):
        return as_ids(ids).tobytes()


def are_messages(prompt: Any) -> bool:
    return _holds_any(prompt, Mapping)


def _holds_any(items: Any, kind: type) -> bool:
    """It tests each type once, since a prompt has thousands of ids."""
    return isinstance(items, list | tuple) and any(issubclass(x, kind) for x in set(map(type, items)))


def as_messages(messages: Sequence[Any]) -> list[Message]:
    for number, message in enumerate(messages):
        if not isinstance(message, Mapping) or message.keys() != {"role", "content"}:
            raise Error(f"message {number} must have a role and a content, and nothing else")
    return [
        (as_name(x["role"], f"the role of message {number}"), as_utf8(x["content"], f"the content of message {number}"))
        for number, x in enumerate(messages)
    ]


def as_prompt(prompt: Any) -> Prompt:
    if isinstance(prompt, str | bytes):
        return as_utf8(prompt, "the prompt")
    if isinstance(prompt, Mapping) or _holds_any(prompt, str):
        raise Error(f"a prompt is one text, a list of ids or a list of messages, not {prompt!r:.80}")
    return as_messages(prompt) if are_messages(prompt) else as_ids(prompt)


def as_count(value: Any, name: str, least: int, below: int = 2**31) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not least <= int(value) < below:
        raise Error(f"{name} must be a whole number from {least} to {below - 1}, not {value!r:.80}")
    return int(value)


def as_sampling(max_tokens: Any, temperature: Any, top_k: Any, top_p: Any, seed: Any) -> Sampling:
    for name, value in (("temperature", temperature), ("top_p", top_p)):
        if value is not None and not isinstance(value, numbers.Real):
            raise Error(f"{name} must be a number, not {value!r:.80}")
    return Sampling(
        0 if max_tokens is None else as_count(max_tokens, "max_tokens", 1, 2**63),
        float(temperature or 0),
        1e-30 if top_p == 0 else float(top_p or 0),  # to the C API, 0 means that it was not given
        as_count(top_k or 0, "top_k", 0),
        secrets.randbits(64) if seed is None else as_count(seed, "seed", 0, 2**64),
    )


def as_sound(sound: Any) -> Array | bytes:
    """Samples, or the bytes of a WAV file."""
    if isinstance(sound, str | os.PathLike):
        with file_errors():
            return Path(sound).read_bytes()
    if isinstance(sound, bytes | bytearray):
        return bytes(sound)
    try:
        samples = np.asarray(sound)
    except (ValueError, TypeError):
        samples = np.asarray(None)
    if samples.ndim != 1 or samples.dtype.kind != "f":
        found = f"{samples.dtype} {list(samples.shape)}"
        raise Error(f"a waveform is one channel of floats from -1 to 1, not {found}; or give a WAV file's path")
    return np.ascontiguousarray(samples, np.float32)
