"""The methods of a model whose library has a tokenizer or a task."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from aitbuild.formats.arrays import Array
from aitbuild.loader import task_arguments as arguments
from aitbuild.loader.task_calls import CONTEXT_FULL, Generation, Listening, TaskCalls
from aitbuild.support.errors import CallError, Error

OnText = Callable[[str], object]
_SECONDS_IN_ONE_CALL = 0.1  # during which Ctrl-C waits


class ContextFullError(CallError):
    """A text has filled the context before it ended. `result` has it so far."""

    status = CONTEXT_FULL
    result: Generation


class Sequence:
    """One text that a session is generating. `result` has it so far."""

    def __init__(self, model: "TaskMethods", number: int, on_text: OnText | None) -> None:
        self.number, self._model, self._on_text = number, model, on_text
        self._final: Generation | None = None
        self._told = 0

    @property
    def result(self) -> Generation:
        with self._model._task_lock:
            return self._final or self._model._calls("generate").result(self.number)

    @property
    def is_running(self) -> bool:
        return self.result.state == "running"

    def stop(self) -> None:
        """Frees its place for another text. One that has ended has done so by itself."""
        with self._model._task_lock:
            if self._final is None:
                calls = self._model._calls("generate")
                calls.release(self.number)
                self._final = calls.result(self.number)
                self._model._sequences.remove(self)

    def _update(self) -> None:
        if (result := self.result).state != "running":
            self.stop()
        fresh, self._told = result.text[self._told :], len(result.text)
        if fresh and self._on_text:
            self._on_text(fresh)


class TaskMethods(ABC):
    metadata: dict[str, Any]

    def __init__(self) -> None:
        self._task_lock = threading.RLock()
        self._sequences: list[Sequence] = []

    @abstractmethod
    def _task_calls(self) -> TaskCalls: ...

    def tokenize(self, text: Any, pair: str | None = None) -> list[int]:
        """Of a text, a pair of texts or a list of messages, with the tokens around them."""
        if arguments.are_messages(text) and pair is None:
            return self._calls().tokenize_messages(arguments.as_messages(text))
        return self._tokenized(text, pair)[0]

    def token_types(self, text: str, pair: str | None = None) -> list[int]:
        """The `token_type_ids` that go with `tokenize`'s ids."""
        return self._tokenized(text, pair)[1]

    def detokenize(self, ids: Any) -> str:
        return self._calls().detokenize(arguments.as_packed_ids(ids))

    def generate(self, prompt: Any, max_tokens: int | None = None, **options: Any) -> Generation:
        """`prompt` is a text, a list of ids or a list of messages. It takes the options of `start`."""
        with self._task_lock:
            sequence = self.start(prompt, max_tokens, **options)
            try:
                while sequence._final is None:
                    self._advance(0.0 if any(x._on_text for x in self._sequences) else _SECONDS_IN_ONE_CALL)
            finally:
                sequence.stop()
        if sequence.result.state == "context_full":
            context = self.metadata["task"]["context"]
            error = ContextFullError(
                f"the context of {context} tokens is full; this error's `result` has the text so far"
            )
            error.result = sequence.result
            raise error
        return sequence.result

    def start(
        self,
        prompt: Any,
        max_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        on_text: OnText | None = None,
    ) -> Sequence:
        """Reads a prompt and makes its first token. `advance` makes the others."""
        calls, sampling = self._calls("generate"), arguments.as_sampling(max_tokens, temperature, top_k, top_p, seed)
        with self._task_lock:
            self._update_sequences()  # a reset may have stopped some
            self._sequences.append(
                sequence := Sequence(self, calls.start(arguments.as_prompt(prompt), sampling), on_text)
            )
            try:
                sequence._update()
            except BaseException:
                sequence.stop()
                raise
        return sequence

    def advance(self) -> int:
        """Makes one more token of every running sequence. Returns how many still run."""
        return self._advance(0.0)

    def length(self, sequence: int = 0) -> int:
        """How many tokens that sequence's cache holds."""
        return self._calls("generate").length(arguments.as_count(sequence, "sequence", 0))

    def truncate(self, length: int, sequence: int = 0) -> None:
        calls = self._calls("generate")
        calls.truncate(arguments.as_count(sequence, "sequence", 0), arguments.as_count(length, "length", 0))

    def embed(self, texts: Any, prompt_name: str | None = None) -> Array:
        """A row for each text, or a vector for a single one."""
        name = None if prompt_name is None else arguments.as_name(prompt_name, "prompt_name")
        is_single = isinstance(texts, str | bytes) or not hasattr(texts, "__iter__")
        given = [arguments.as_utf8(text, f"text {n}") for n, text in enumerate([texts] if is_single else texts)]
        embeddings = self._calls("embed").embed(given, name)
        return embeddings[0] if is_single else embeddings

    def transcribe(
        self,
        sound: Any,
        *,
        language: str | None = None,
        translate: bool = False,
        timestamps: bool = False,
        max_tokens: int | None = None,
    ) -> Generation:
        """`sound` is floats at the model's rate, or the path or the bytes of a WAV file."""
        code = None if language is None else arguments.as_name(language, "language")
        most = 0 if max_tokens is None else arguments.as_count(max_tokens, "max_tokens", 1)
        listening = Listening(code, bool(translate), bool(timestamps), most)
        return self._calls("transcribe").transcribe(arguments.as_sound(sound), listening)

    def _advance(self, seconds: float) -> int:
        with self._task_lock:
            running = self._calls("generate").advance(seconds)
            if running < len(self._sequences) or any(x._on_text for x in self._sequences):
                self._update_sequences()
            return len(self._sequences)

    def _tokenized(self, text: Any, pair: Any) -> tuple[list[int], list[int]]:
        second = b"" if pair is None else arguments.as_utf8(pair, "the pair")
        return self._calls().tokenize(arguments.as_utf8(text, "the text"), second)

    def _update_sequences(self) -> None:
        for sequence in list(self._sequences):
            sequence._update()

    def _calls(self, kind: str | None = None) -> TaskCalls:
        """Without a kind, those of the tokenizer."""
        task = self.metadata.get("task", {})
        if not (task.get("kind") == kind if kind else task.get("has_tokenizer")):
            missing = f"`task: {kind}`" if kind else "a `tokenizer`"
            raise Error(f"{self.metadata['name']} was built without {missing} in its manifest")
        return self._task_calls()
