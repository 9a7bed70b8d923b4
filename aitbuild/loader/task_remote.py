"""A task's requests to a runner. docs/runner.md lists them."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from aitbuild.formats.arrays import Array
from aitbuild.loader.task_calls import STATES, Generation, Listening, Message, Prompt, Sampling
from aitbuild.support.errors import CallError, Error


class RemoteCalls:
    def __init__(self, ask: Callable[[str, bytes], bytes], embedding_size: int) -> None:
        self._send, self._embedding_size = ask, embedding_size

    def tokenize(self, text: bytes, pair: bytes) -> tuple[list[int], list[int]]:
        found = self._ask("tokenize", text=text, pair=pair)
        return found["ids"].tolist(), found["types"].tolist()

    def tokenize_messages(self, messages: Sequence[Message]) -> list[int]:
        return list(self._ask("messages", **_named(messages))["ids"].tolist())

    def detokenize(self, ids: bytes) -> str:
        return self._ask("text", ids=np.frombuffer(ids, np.int64))["text"].tobytes().decode()

    def start(self, prompt: Prompt, sampling: Sampling) -> int:
        given = _named(prompt) if isinstance(prompt, list) else {"text" if isinstance(prompt, bytes) else "ids": prompt}
        seed = np.array([sampling.seed], np.uint64).view(np.int64)
        return int(self._ask("start", **given, **asdict(sampling) | {"seed": seed})["sequence"][0])

    def advance(self, seconds: float) -> int:
        return int(self._ask("advance", seconds=seconds)["running"][0])

    def result(self, sequence: int) -> Generation:
        return _generation(self._ask("result", sequence=sequence))

    def release(self, sequence: int) -> None:
        self._ask("release", sequence=sequence)

    def length(self, sequence: int) -> int:
        return int(self._ask("length", sequence=sequence)["length"][0])

    def truncate(self, sequence: int, length: int) -> None:
        self._ask("truncate", sequence=sequence, length=length)

    def embed(self, texts: Sequence[bytes], prompt_name: bytes | None) -> Array:
        named = {f"text/{number}": text for number, text in enumerate(texts)}
        return self._ask("embed", **named, prompt_name=prompt_name)["embeddings"].reshape(-1, self._embedding_size)

    def transcribe(self, sound: Array | bytes, listening: Listening) -> Generation:
        given = {"wav" if isinstance(sound, bytes) else "samples": sound}
        return _generation(self._ask("speech", **given, **asdict(listening)))

    def _ask(self, word: str, /, **values: Any) -> dict[str, Array]:
        body = safetensors.numpy.save({name: _array(value) for name, value in values.items() if value is not None})
        try:
            found = safetensors.numpy.load(self._send(word, body))
        except safetensors.SafetensorError:
            raise Error("the runner's results are damaged") from None
        if "status" in found:
            error = CallError(found["message"].tobytes().decode(errors="replace"))
            error.status = int(found["status"][0])
            raise error
        return found


def _array(value: Any) -> Array:
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, np.ndarray):
        return value
    return np.array([value], np.float32 if isinstance(value, float) else np.int64)


def _named(messages: Sequence[Message]) -> dict[str, Any]:
    parts = ((number, *part) for number, x in enumerate(messages) for part in zip(("role", "content"), x, strict=True))
    return {f"{name}/{number}": value for number, name, value in parts}


def _generation(found: dict[str, Array]) -> Generation:
    state, *counts = found["counts"].tolist()
    return Generation(found["tokens"].tolist(), found["text"].tobytes().decode(), STATES[state], *counts)
