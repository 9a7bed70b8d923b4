"""How torch tensors and NumPy arrays become buffers on the model's device, and results come back."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from aitbuild.formats import dtypes
from aitbuild.formats.arrays import Array, numpy_type
from aitbuild.formats.signature import InputPort
from aitbuild.loader.library import Library
from aitbuild.support.errors import Error


class Buffers(Protocol):
    """The buffers of one call, which it keeps alive."""

    stream: int | None
    is_synchronous: bool

    def input(self, port: InputPort, value: Any) -> tuple[int | None, str, Sequence[int]]:
        """The address, the type's name and the shape."""

    def output(self, dtype: str, shape: Sequence[int]) -> int | None: ...

    def results(self) -> list[Any]:
        """The outputs. An input that the model changes, and that had to be copied, is copied back."""

    def close(self) -> None: ...


def is_torch_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def require_writable(port: InputPort, shape: Sequence[int], strides: Sequence[int], allowed: bool = True) -> None:
    repeats = any(size > 1 and stride == 0 for size, stride in zip(shape, strides, strict=True)) and 0 not in shape
    if repeats or not allowed:
        raise Error(f"the model changes input '{port.name}' in place, so it cannot be read-only or broadcast")


class TorchBuffers:
    is_synchronous = False

    def __init__(self, gpu: int | None, is_amd: bool) -> None:
        self._torch = sys.modules["torch"]
        if gpu is not None and not (self._torch.cuda.is_available() and is_amd == bool(self._torch.version.hip)):
            raise Error("the library runs on a GPU, which this build of torch cannot use; pass NumPy arrays")
        self._device = self._torch.device("cpu") if gpu is None else self._torch.device("cuda", gpu)
        self.stream = None if gpu is None else self._torch.cuda.current_stream(gpu).cuda_stream
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._copied: list[tuple[Any, Any]] = []

    def input(self, port: InputPort, value: Any) -> tuple[int | None, str, Sequence[int]]:
        if not is_torch_tensor(value) or value.layout != self._torch.strided:
            raise Error(f"input '{port.name}' is a {type(value).__name__}, where a dense torch tensor was expected")
        if value.device != self._device:
            raise Error(f"input '{port.name}' is on {value.device}, but the model is on {self._device}")
        self._inputs.append(dense := value.resolve_neg().contiguous())
        if port.is_mutated and dense is not value:
            require_writable(port, value.shape, value.stride())
            self._copied.append((value, dense))
        return dense.data_ptr(), str(value.dtype).removeprefix("torch."), value.shape

    def output(self, dtype: str, shape: Sequence[int]) -> int | None:
        self._outputs.append(self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self._device))
        return int(self._outputs[-1].data_ptr())

    def results(self) -> list[Any]:
        for value, dense in self._copied:
            value.detach().copy_(dense)
        return self._outputs

    def close(self) -> None:
        self._inputs.clear()


class NumpyBuffers:
    """For a GPU, arrays are copied there and back."""

    is_synchronous = True

    def __init__(self, library: Library, model: ctypes.c_void_p, on_gpu: bool) -> None:
        self.stream: int | None = None
        self._library, self._model, self._on_gpu = library, model, on_gpu
        self._inputs: list[Array] = []
        self._outputs: list[tuple[Array, int | None]] = []
        self._allocations: list[ctypes.c_void_p] = []
        self._mutated: list[tuple[Any, Array, int | None]] = []

    def input(self, port: InputPort, value: Any) -> tuple[int | None, str, Sequence[int]]:
        if not isinstance(value, np.ndarray | np.generic):
            raise Error(f"input '{port.name}' is a {type(value).__name__}; pass torch tensors or NumPy arrays")
        self._inputs.append(dense := np.require(value, value.dtype.newbyteorder("="), ("C", "A", "E")))
        address = self._place(dense)
        if self._on_gpu:
            self._library.call("memory_copy", self._model, address, dense.ctypes.data, dense.nbytes)
        if port.is_mutated:
            require_writable(port, value.shape, value.strides, value.flags.writeable)
            self._mutated.append((value, dense, address))
        return address, dense.dtype.name, dense.shape

    def output(self, dtype: str, shape: Sequence[int]) -> int | None:
        array = np.empty(shape, numpy_type(dtypes.BY_NAME[dtype]))
        self._outputs.append((array, self._place(array)))
        return self._outputs[-1][1]

    def results(self) -> list[Any]:
        for array, address in (*self._outputs, *(entry[1:] for entry in self._mutated)) if self._on_gpu else ():
            self._library.call("memory_copy", self._model, array.ctypes.data, address, array.nbytes)
        for value, dense, _ in self._mutated:
            if dense is not value:
                value[...] = dense
        return [array for array, _ in self._outputs]

    def close(self) -> None:
        for allocation in self._allocations:
            self._library.functions["memory_free"](self._model, allocation)

    def _place(self, array: Array) -> int | None:
        if not self._on_gpu:
            return int(array.ctypes.data)
        self._allocations.append(allocation := ctypes.c_void_p())
        self._library.call("memory_allocate", self._model, array.nbytes, allocation)
        return allocation.value
