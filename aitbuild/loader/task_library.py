"""A task's C API, through ctypes."""

import ctypes
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from ctypes import POINTER, c_char_p, c_double, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import astuple
from typing import Any

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.loader.library import Library
from aitbuild.loader.task_calls import STATES, Generation, Listening, Message, Prompt, Sampling

_TOO_SMALL = 27


class _Text(ctypes.Structure):
    _fields_ = (("data", c_char_p), ("size", c_size_t))


class _Message(ctypes.Structure):
    _fields_ = (("role", c_char_p), ("content", _Text))


class _Prompt(ctypes.Structure):
    _fields_ = (
        *(("text", _Text), ("tokens", c_void_p), ("token_count", c_size_t)),
        *(("messages", POINTER(_Message)), ("message_count", c_size_t)),
    )


class _GenerateOptions(ctypes.Structure):
    _fields_ = (
        *(("struct_size", c_size_t), ("max_tokens", c_int64), ("temperature", c_float), ("top_p", c_float)),
        *(("top_k", c_int64), ("seed", c_uint64)),
    )


class _EmbedOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("prompt_name", c_char_p))


class _TranscribeOptions(ctypes.Structure):
    _fields_ = (
        *(("struct_size", c_size_t), ("language", c_char_p), ("translates", c_int32), ("has_timestamps", c_int32)),
        ("max_tokens", c_int64),
    )


class _Generation(ctypes.Structure):
    _fields_ = (
        *(("tokens", POINTER(c_int64)), ("token_count", c_size_t), ("text", c_void_p), ("size", c_size_t)),
        *(("state", c_int32), ("prompt_tokens", c_size_t), ("reused_tokens", c_size_t)),
    )

    def copied(self) -> Generation:
        tokens, text = self.tokens[: self.token_count], ctypes.string_at(self.text, self.size).decode()
        return Generation(tokens, text, STATES[self.state], self.prompt_tokens, self.reused_tokens)


def _function(*parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(c_int32, *parameters)


class _Api(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("info", c_void_p),
        ("tokenize", _function(_Text, POINTER(_Text), c_void_p, c_void_p, c_size_t, POINTER(c_size_t))),
        ("detokenize", _function(c_char_p, c_size_t, c_void_p, c_size_t, POINTER(c_size_t))),
        ("tokenize_messages", _function(POINTER(_Message), c_size_t, c_void_p, c_size_t, POINTER(c_size_t))),
        ("generate", c_void_p),
        (
            "sequence_start",
            _function(c_void_p, POINTER(_Prompt), POINTER(_GenerateOptions), POINTER(c_int32), c_void_p),
        ),
        ("advance", c_void_p),
        ("sequence_result", _function(c_void_p, c_int32, POINTER(_Generation))),
        ("sequence_release", _function(c_void_p, c_int32)),
        ("sequence_length", _function(c_void_p, c_int32, POINTER(c_int64))),
        ("sequence_truncate", _function(c_void_p, c_int32, c_int64, c_void_p)),
        ("embed", _function(c_void_p, POINTER(_Text), c_size_t, POINTER(_EmbedOptions), c_void_p, c_void_p)),
        *(
            (name, _function(c_void_p, c_void_p, c_size_t, POINTER(_TranscribeOptions), POINTER(_Generation), c_void_p))
            for name in ("transcribe", "transcribe_wav")
        ),
        ("advance_for", _function(c_void_p, c_double, POINTER(c_int32), c_void_p)),
    )


class LibraryCalls:
    def __init__(self, library: Library, session: c_void_p, turn: Callable[[], AbstractContextManager[None]]) -> None:
        """`turn` waits until the session is free."""
        self._library, self._session, self._turn = library, session, turn
        self._api, self._check = _Api.from_address(library.functions["task_api"]()), library.check

    def tokenize(self, text: bytes, pair: bytes) -> tuple[list[int], list[int]]:
        def call(capacity: int, count: c_size_t) -> tuple[int, Any]:
            ids = (c_int64 * (2 * capacity))()
            types = ctypes.addressof(ids) + capacity * ctypes.sizeof(c_int64)
            status = self._api.tokenize(_text(text), _text(pair), ids, types, capacity, count)
            return status, (ids[: count.value], ids[capacity : capacity + count.value])

        found: tuple[list[int], list[int]] = self._with_room(call, len(text) + len(pair) + 16)
        return found

    def tokenize_messages(self, messages: Sequence[Message]) -> list[int]:
        def call(capacity: int, count: c_size_t) -> tuple[int, Any]:
            ids = (c_int64 * capacity)()
            return self._api.tokenize_messages(_messages(messages), len(messages), ids, capacity, count), ids[
                : count.value
            ]

        return list(self._with_room(call, 1024))

    def detokenize(self, ids: bytes) -> str:
        # A call takes a few microseconds, to which `_with_room` would add noticeably.
        count, size = len(ids) // 8, c_size_t(16 + 2 * len(ids))
        status = _TOO_SMALL
        while status == _TOO_SMALL:
            text = bytearray(size.value + 1)  # a ctypes array would make a new type for each length
            status = self._api.detokenize(ids, count, ctypes.byref(ctypes.c_char.from_buffer(text)), len(text), size)
        self._check(status)
        return text[: size.value].decode()

    def start(self, prompt: Prompt, sampling: Sampling) -> int:
        if isinstance(prompt, bytes):
            given = _Prompt(text=_text(prompt))
        elif isinstance(prompt, list):
            given = _Prompt(messages=_messages(prompt), message_count=len(prompt))
        else:
            given = _Prompt(tokens=prompt.ctypes.data, token_count=len(prompt))
        options, sequence = _GenerateOptions(ctypes.sizeof(_GenerateOptions), *astuple(sampling)), c_int32()
        self._in_turn("sequence_start", given, options, sequence, None)
        return sequence.value

    def advance(self, seconds: float) -> int:
        self._in_turn("advance_for", seconds, running := c_int32(), None)
        return running.value

    def result(self, sequence: int) -> Generation:
        with self._turn():
            self._check(self._api.sequence_result(self._session, sequence, made := _Generation()))
            return made.copied()

    def release(self, sequence: int) -> None:
        self._in_turn("sequence_release", sequence)

    def length(self, sequence: int) -> int:
        self._in_turn("sequence_length", sequence, length := c_int64())
        return length.value

    def truncate(self, sequence: int, length: int) -> None:
        self._in_turn("sequence_truncate", sequence, length, None)

    def embed(self, texts: Sequence[bytes], prompt_name: bytes | None) -> Array:
        results = np.empty((len(texts), self._library.metadata["task"]["embedding_size"]), np.float32)
        given, options = (
            (_Text * len(texts))(*map(_text, texts)),
            _EmbedOptions(ctypes.sizeof(_EmbedOptions), prompt_name),
        )
        self._in_turn("embed", given, len(texts), options, results.ctypes.data, None)
        return results

    def transcribe(self, sound: Array | bytes, listening: Listening) -> Generation:
        options, made = _TranscribeOptions(ctypes.sizeof(_TranscribeOptions), *astuple(listening)), _Generation()
        call, data = (
            (self._api.transcribe_wav, sound) if isinstance(sound, bytes) else (self._api.transcribe, sound.ctypes.data)
        )
        with self._turn():
            self._check(call(self._session, data, len(sound), options, made, None))
            return made.copied()

    def _in_turn(self, function: str, *arguments: Any) -> None:
        with self._turn():
            self._check(getattr(self._api, function)(self._session, *arguments))

    def _with_room(self, call: Callable[[int, c_size_t], tuple[int, Any]], guess: int) -> Any:
        needed = c_size_t()
        status, result = call(guess, needed)
        if status == _TOO_SMALL:
            status, result = call(needed.value, needed)
        self._check(status)
        return result


def _text(text: bytes) -> _Text:
    return _Text(text, len(text))


def _messages(messages: Sequence[Message]) -> Any:
    return (_Message * len(messages))(*(_Message(role, _text(content)) for role, content in messages))
