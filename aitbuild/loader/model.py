"""A built library as a Python callable."""

import contextlib
import ctypes
import functools
import math
import sys
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from aitbuild.formats import dtypes
from aitbuild.formats.metadata import memory_of
from aitbuild.loader.buffers import Buffers, NumpyBuffers, TorchBuffers, is_torch_tensor
from aitbuild.loader.calling import BaseModel, as_bytes
from aitbuild.loader.library import Library, SessionOptions, Tensor
from aitbuild.loader.overwriting import OverwriteWatch
from aitbuild.loader.task_calls import TaskCalls
from aitbuild.loader.task_library import LibraryCalls
from aitbuild.support.errors import Error
from aitbuild.support.files import PathLike


def load(library: PathLike, *, threads: int = 0, device: int = 0, weights: PathLike | None = None) -> "Model":
    """Load a shared library that aitbuild built. `threads` is for a CPU (0: all cores), `device` for a GPU."""
    return Model(_Weights(Library.shared(Path(library)), device, weights), threads)


class _Weights:
    """The C API's model, which sessions share."""

    def __init__(self, library: Library, device: int, weights: PathLike | None) -> None:
        self.library, self.handle = library, ctypes.c_void_p()
        self.gpu = device if memory_of(library.metadata).is_on_gpu else None
        weakref.finalize(self, _destroy, library, "model_destroy", self.handle).atexit = False
        path = library.external_weights if weights is None else Path(weights)
        library.create_model(self.handle, device, path)
        self.watch = _watch_weights(library, path) if self.gpu is None else None  # a GPU has its own copy


class Model(BaseModel):
    """Call it with torch tensors or with NumPy arrays. It has one session, so calls take turns."""

    def __init__(self, weights: _Weights, threads: int) -> None:
        super().__init__(weights.library.metadata)
        self._weights, self._threads = weights, threads
        self._library, self._model, self._gpu = weights.library, weights.handle, weights.gpu
        self._stream: Any = None  # of the last call with torch tensors on a GPU
        self._session = ctypes.c_void_p()
        weakref.finalize(self, _destroy, self._library, "session_destroy", self._session).atexit = False
        self._check_weights()
        options = SessionOptions(ctypes.sizeof(SessionOptions), threads)
        self._library.call("session_create", self._model, options, self._session)

    def run_flat(self, values: list[Any], function: int = 0) -> list[Any]:
        signature, prefix = self.described[function].signature, self._library.prefix_of(function)
        uses_torch = any(map(is_torch_tensor, values))
        on_gpu = self._gpu is not None
        is_amd = memory_of(self.metadata).is_amd
        buffers: Buffers = (
            TorchBuffers(self._gpu, is_amd) if uses_torch else NumpyBuffers(self._library, self._model, on_gpu)
        )
        with self._lock, contextlib.closing(buffers):
            self._check_weights()
            inputs = (Tensor * len(values))()
            for tensor, port, value in zip(inputs, signature.inputs, values, strict=True):
                tensor.data, dtype, shape = buffers.input(port, value)
                if dtype != port.dtype:
                    raise Error(f"input '{port.name}' must be {port.dtype}, not {dtype}")
                tensor.dtype, tensor.rank = dtypes.BY_NAME[dtype].code, len(shape)
                tensor.shape = tuple(shape[: dtypes.MAX_RANK])
            outputs = (Tensor * len(signature.outputs))()
            self._library.call(f"{prefix}output_shapes", self._model, inputs, len(inputs), outputs, len(outputs))
            for tensor, output in zip(outputs, signature.outputs, strict=True):
                tensor.data = buffers.output(output.dtype, tensor.shape[: tensor.rank])
            if on_gpu:
                self._follow_last_call(uses_torch)
            self._library.call(
                f"{prefix}run", self._session, inputs, len(inputs), outputs, len(outputs), buffers.stream
            )
            if buffers.is_synchronous or signature.has_bounded_outputs:
                self._library.call("session_check", self._session, buffers.stream)
            if not signature.has_bounded_outputs:
                return buffers.results()
            self._library.call("result_shapes", self._session, outputs, len(outputs))
            shapes = (tensor.shape[: tensor.rank] for tensor in outputs)
            return [x.reshape(-1)[: math.prod(to)].reshape(to) for x, to in zip(buffers.results(), shapes, strict=True)]

    def check(self) -> None:
        """Wait for the calls so far, and raise what the device found, such as an index out of range."""
        with self._lock:
            self._wait_for_torch()
            self._library.call("session_check", self._session, None)

    def reset(self) -> None:
        with self._turn():
            self._library.call("session_reset", self._session)

    def _seed(self, seed: int) -> None:
        with self._turn():
            self._library.call("session_seed", self._session, seed)

    def new_session(self) -> Self:
        return type(self)(self._weights, self._threads)

    def copy_state(self, source: BaseModel) -> None:
        if not isinstance(source, Model) or source._library is not self._library:
            return super().copy_state(source)
        self._require_saving()
        with contextlib.ExitStack() as locks:
            for model in sorted({self, source}, key=id):  # in one order, so that two threads cannot block each other
                locks.enter_context(model._lock)
                model._wait_for_torch()
            self._library.call("session_copy", self._session, source._session, None)

    def save_state(self) -> bytes:
        self._require_saving()
        saved = ctypes.create_string_buffer(self._library.functions["info"]().contents.saved_state_bytes)
        with self._lock:
            self._wait_for_torch()
            self._library.call("session_save", self._session, saved, len(saved), None)
        return saved.raw

    def restore_state(self, saved: bytes) -> None:
        self._require_saving()
        saved = as_bytes(saved)
        with self._lock:
            self._wait_for_torch()
            self._library.call("session_restore", self._session, saved, len(saved), None)

    def _task_calls(self) -> TaskCalls:
        return self._library_calls

    @functools.cached_property
    def _library_calls(self) -> LibraryCalls:
        # It holds the model weakly, which is so freed as soon as its user lets go of it.
        model: Any = weakref.proxy(self)
        return LibraryCalls(self._library, self._session, functools.partial(Model._turn, model))

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            self._check_weights()
            self._wait_for_torch()
            yield

    def _check_weights(self) -> None:
        if self._weights.watch:
            self._weights.watch.check()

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


def _destroy(library: Library, function: str, handle: ctypes.c_void_p) -> None:
    library.functions[function](handle)
