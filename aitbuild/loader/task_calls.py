"""What a task's Python methods need of a library, whether it is loaded or is behind a runner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from aitbuild.formats.arrays import Array

CONTEXT_FULL = 23
STATES = ("running", "ended", "max_tokens", "context_full", "stopped")  # by their numbers in the C API

Message = tuple[bytes, bytes]  # its role and its content
Prompt = bytes | Array | list[Message]


@dataclass(frozen=True)
class Generation:
    tokens: list[int]  # only the new ones, with the end token if it came
    text: str  # empty without a tokenizer
    state: str  # one of STATES
    prompt_tokens: int
    reused_tokens: int  # of the prompt, which the session held already


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float
    top_p: float
    top_k: int
    seed: int


@dataclass(frozen=True)
class Listening:
    language: bytes | None
    translates: bool
    has_timestamps: bool
    max_tokens: int


class TaskCalls(Protocol):
    def tokenize(self, text: bytes, pair: bytes) -> tuple[list[int], list[int]]: ...
    def tokenize_messages(self, messages: Sequence[Message]) -> list[int]: ...
    def detokenize(self, ids: bytes) -> str: ...
    def start(self, prompt: Prompt, sampling: Sampling) -> int: ...
    def advance(self, seconds: float) -> int: ...
    def result(self, sequence: int) -> Generation: ...
    def release(self, sequence: int) -> None: ...
    def length(self, sequence: int) -> int: ...
    def truncate(self, sequence: int, length: int) -> None: ...
    def embed(self, texts: Sequence[bytes], prompt_name: bytes | None) -> Array: ...
    def transcribe(self, sound: Array | bytes, listening: Listening) -> Generation: ...
