"""A model that its runner serves, on this machine or behind a command such as ssh."""

import json
import os
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy

from aitbuild.formats import dtypes
from aitbuild.formats.arrays import Array, numpy_type
from aitbuild.loader.buffers import require_writable
from aitbuild.loader.calling import BaseModel, as_bytes
from aitbuild.loader.channel import DEFAULT_TIMEOUT, Channel
from aitbuild.loader.task_calls import TaskCalls
from aitbuild.loader.task_remote import RemoteCalls
from aitbuild.support.errors import Error
from aitbuild.support.files import PathLike


def connect(
    command: PathLike | Sequence[PathLike], *, options: Sequence[str] = (), timeout: float | None = None
) -> "RemoteModel":
    """`command` is a runner's path, or words that end with it. `timeout` is in seconds, for each request."""
    words = [command] if isinstance(command, str | os.PathLike) else command
    serving = [*(os.fspath(word) for word in words), "serve", *options]
    return RemoteModel(partial(Channel, serving, timeout or DEFAULT_TIMEOUT))


class RemoteModel(BaseModel):
    """Call it with NumPy arrays. It has one session, so calls take turns."""

    def __init__(self, start: Callable[[], Channel]) -> None:
        self._start = start
        self._channel = channel = start()
        self.close = weakref.finalize(self, channel.close)
        try:
            super().__init__(json.loads(channel.ask("describe")))
        except (ValueError, KeyError, TypeError):
            raise Error("the runner's description of its model makes no sense") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run_flat(self, values: list[Any], function: int = 0) -> list[Any]:
        signature = self.described[function].signature
        given = list(zip(signature.inputs, values, strict=True))
        for port, value in given:
            if not isinstance(value, np.ndarray | np.generic):
                raise Error(f"input '{port.name}' is a {type(value).__name__}; pass NumPy arrays")
            if value.dtype.name != port.dtype:
                raise Error(f"input '{port.name}' must be {port.dtype}, not {value.dtype.name}")
            if port.is_mutated:
                require_writable(port, value.shape, value.strides, value.flags.writeable)
        arrays = {port.name: np.require(value, value.dtype.newbyteorder("="), "C") for port, value in given}
        word, number = ("call", function.to_bytes(8, "little")) if function else ("run", b"")
        with self._lock:
            answer = self._channel.ask(word, number + safetensors.numpy.save(arrays))
        try:
            results = dict(safetensors.deserialize(answer))
            for port, value in given:
                if port.is_mutated:
                    value[...] = _array(results[f"changed/{port.name}"], port.dtype)
            return [_array(results[port.name], port.dtype) for port in signature.outputs]
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise Error("the runner's results are damaged") from None

    def reset(self) -> None:
        with self._lock:
            self._channel.ask("reset")

    def _seed(self, seed: int) -> None:
        with self._lock:
            self._channel.ask("seed", seed.to_bytes(8, "little"))

    def new_session(self) -> Self:
        """It starts another runner."""
        return type(self)(self._start)

    def save_state(self) -> bytes:
        self._require_saving()
        with self._lock:
            return self._channel.ask("save")

    def restore_state(self, saved: bytes) -> None:
        self._require_saving()
        with self._lock:
            self._channel.ask("restore", as_bytes(saved))

    def _task_calls(self) -> TaskCalls:
        def ask(word: str, body: bytes) -> bytes:
            with self._lock:
                return self._channel.ask(word, body)

        return RemoteCalls(ask, self.metadata["task"].get("embedding_size", 0))

    def _enter_forked_child(self) -> None:
        super()._enter_forked_child()
        self.close.detach()
        self._channel.leave_to_parent()


def _array(entry: dict[str, Any], dtype: str) -> Array:
    return np.frombuffer(bytearray(entry["data"]), numpy_type(dtypes.BY_NAME[dtype])).reshape(entry["shape"])
