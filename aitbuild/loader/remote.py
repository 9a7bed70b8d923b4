"""A model that its runner serves, on this machine or behind a command such as ssh."""

import json
import os
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.numpy

from aitbuild.formats import dtypes
from aitbuild.formats.arrays import Array, numpy_type
from aitbuild.loader.buffers import require_writable
from aitbuild.loader.calling import BaseModel
from aitbuild.loader.channel import DEFAULT_TIMEOUT, Channel
from aitbuild.support.errors import Error
from aitbuild.support.files import PathLike


def connect(
    command: PathLike | Sequence[PathLike], *, options: Sequence[str] = (), timeout: float | None = None
) -> "RemoteModel":
    """`command` is a runner's path, or words that end with it. `timeout` is in seconds, for each request."""
    words = [command] if isinstance(command, str | os.PathLike) else command
    return RemoteModel(Channel([*(os.fspath(word) for word in words), "serve", *options], timeout or DEFAULT_TIMEOUT))


class RemoteModel(BaseModel):
    """Call it with NumPy arrays. It has one session, so calls take turns."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self.close = weakref.finalize(self, channel.close)
        try:
            super().__init__(json.loads(channel.ask("describe")))
        except (ValueError, KeyError, TypeError):
            raise Error("the runner's description of its model makes no sense") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run_flat(self, values: list[Any]) -> list[Any]:
        given = list(zip(self.signature.inputs, values, strict=True))
        for port, value in given:
            if not isinstance(value, np.ndarray | np.generic):
                raise Error(f"input '{port.name}' is a {type(value).__name__}; pass NumPy arrays")
            if value.dtype.name != port.dtype:
                raise Error(f"input '{port.name}' must be {port.dtype}, not {value.dtype.name}")
            if port.is_mutated:
                require_writable(port, value.shape, value.strides, value.flags.writeable)
        arrays = {port.name: np.require(value, value.dtype.newbyteorder("="), "C") for port, value in given}
        with self._lock:
            answer = self._channel.ask("run", safetensors.numpy.save(arrays))
        try:
            results = dict(safetensors.deserialize(answer))
            for port, value in given:
                if port.is_mutated:
                    value[...] = _array(results[f"changed/{port.name}"], port.dtype)
            return [_array(results[port.name], port.dtype) for port in self.signature.outputs]
        except (safetensors.SafetensorError, KeyError, ValueError):
            raise Error("the runner's results are damaged") from None

    def reset(self) -> None:
        with self._lock:
            self._channel.ask("reset")

    def _enter_forked_child(self) -> None:
        super()._enter_forked_child()
        self.close.detach()
        self._channel.leave_to_parent()


def _array(entry: dict[str, Any], dtype: str) -> Array:
    return np.frombuffer(bytearray(entry["data"]), numpy_type(dtypes.BY_NAME[dtype])).reshape(entry["shape"])
