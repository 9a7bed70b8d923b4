"""A built library as a Python callable."""

import contextlib
import ctypes
import sys
import weakref
from pathlib import Path
from typing import Any

from aitbuild.formats import dtypes
from aitbuild.loader.buffers import Buffers, NumpyBuffers, TorchBuffers, is_torch_tensor
from aitbuild.loader.calling import BaseModel
from aitbuild.loader.library import Library, SessionOptions, Tensor
from aitbuild.loader.overwriting import OverwriteWatch
from aitbuild.support.errors import Error
from aitbuild.support.files import PathLike


def load(library: PathLike, *, threads: int = 0, device: int = 0, weights: PathLike | None = None) -> "Model":
    """Load a shared library that aitbuild built. `threads` is for a CPU (0: all cores), `device` for a GPU."""
    return Model(Library.shared(Path(library)), threads, device, weights)


class Model(BaseModel):
    """Call it with torch tensors or with NumPy arrays. It has one session, so calls take turns."""

    def __init__(self, library: Library, threads: int, device: int, weights: PathLike | None = None) -> None:
        super().__init__(library.metadata)
        self._library = library
        self._gpu = None if library.metadata["device"] == "cpu" else device
        self._stream: Any = None  # of the last call with torch tensors on a GPU
        self._model, self._session = ctypes.c_void_p(), ctypes.c_void_p()
        weakref.finalize(self, _destroy, library, self._model, self._session).atexit = False
        path = library.external_weights if weights is None else Path(weights)
        library.create_model(self._model, device, path)
        self._watch = _watch_weights(library, path) if self._gpu is None else None  # a GPU has its own copy
        library.call(
            "session_create", self._model, SessionOptions(ctypes.sizeof(SessionOptions), threads), self._session
        )

    def run_flat(self, values: list[Any]) -> list[Any]:
        uses_torch = any(map(is_torch_tensor, values))
        on_gpu = self._gpu is not None
        is_amd = self.metadata["device"] == "rocm"
        buffers: Buffers = (
            TorchBuffers(self._gpu, is_amd) if uses_torch else NumpyBuffers(self._library, self._model, on_gpu)
        )
        with self._lock, contextlib.closing(buffers):
            self._check_weights()
            inputs = (Tensor * len(values))()
            for tensor, port, value in zip(inputs, self.signature.inputs, values, strict=True):
                tensor.data, dtype, shape = buffers.input(port, value)
                if dtype != port.dtype:
                    raise Error(f"input '{port.name}' must be {port.dtype}, not {dtype}")
                tensor.dtype, tensor.rank = dtypes.BY_NAME[dtype].code, len(shape)
                tensor.shape = tuple(shape[: dtypes.MAX_RANK])
            outputs = (Tensor * len(self.signature.outputs))()
            self._library.call("output_shapes", self._model, inputs, len(inputs), outputs, len(outputs))
            for tensor, output in zip(outputs, self.signature.outputs, strict=True):
                tensor.data = buffers.output(output.dtype, tensor.shape[: tensor.rank])
            if on_gpu:
                self._follow_last_call(uses_torch)
            self._library.call("run", self._session, inputs, len(inputs), outputs, len(outputs), buffers.stream)
            if buffers.is_synchronous:
                self._library.call("session_check", self._session, buffers.stream)
            return buffers.results()

    def check(self) -> None:
        """Wait for the calls so far, and raise what the device found, such as an index out of range."""
        with self._lock:
            self._wait_for_torch()
            self._library.call("session_check", self._session, None)

    def reset(self) -> None:
        with self._lock:
            self._check_weights()
            self._wait_for_torch()
            self._library.call("session_reset", self._session)

    def _check_weights(self) -> None:
        if self._watch:
            self._watch.check()

    def _wait_for_torch(self) -> None:
        if self._stream is not None:
            sys.modules["torch"].cuda.synchronize(self._gpu)  # a captured call may be replayed on any stream

    def _follow_last_call(self, uses_torch: bool) -> None:
        """Calls share the workspace, so one on another stream must wait for the one before it."""
        last, cuda = self._stream, sys.modules["torch"].cuda if uses_torch else None
        self._stream = cuda and cuda.current_stream(self._gpu)
        if last is None or last == self._stream:
            return
        if cuda is None:
            last.synchronize()
        elif not cuda.is_current_stream_capturing():
            self._stream.wait_stream(last)


def _watch_weights(library: Library, path: Path | None) -> OverwriteWatch:
    if path is None:
        return library.watch
    try:
        with path.open("rb") as file:
            return OverwriteWatch(path, file.fileno())
    except (OSError, ValueError):
        raise Error(f"{path} was removed or emptied while it was being loaded") from None


def _destroy(library: Library, model: ctypes.c_void_p, session: ctypes.c_void_p) -> None:
    library.functions["session_destroy"](session)
    library.functions["model_destroy"](model)
