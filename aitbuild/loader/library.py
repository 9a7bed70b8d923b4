"""The C API, through ctypes."""

import ctypes
import json
import os
import weakref
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any, BinaryIO

from aitbuild.formats.dtypes import MAX_RANK
from aitbuild.formats.metadata import functions_of, has_functions, memory_of
from aitbuild.formats.signature import GENERATOR
from aitbuild.loader.elf import model_name
from aitbuild.loader.image import Image
from aitbuild.loader.overwriting import OverwriteWatch
from aitbuild.support.errors import CallError, Error


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("dtype", c_int32), ("rank", c_int32), ("shape", c_int64 * MAX_RANK))


class ModelOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("device", c_int32), ("weights_path", c_char_p))


class SessionOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("threads", c_int32))


class ModelInfo(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("abi_version", c_int32),
        ("texts", c_char_p * 3),
        ("counts", c_int32 * 3),
        ("arrays", c_void_p * 3),
        ("weight_bytes", c_int64),
        ("state_bytes", c_int64),
        ("function_count", c_int32),
        ("functions", c_void_p),
        ("saved_state_bytes", c_int64),
    )


_TENSORS = (POINTER(Tensor), c_int32)
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "model_create": (c_int32, POINTER(ModelOptions), POINTER(c_void_p)),
    "model_destroy": (None, c_void_p),
    "session_create": (c_int32, c_void_p, POINTER(SessionOptions), POINTER(c_void_p)),
    "session_destroy": (None, c_void_p),
    "session_check": (c_int32, c_void_p, c_void_p),
    "session_reset": (c_int32, c_void_p),
    "output_shapes": (c_int32, c_void_p, *_TENSORS, *_TENSORS),
    "run": (c_int32, c_void_p, *_TENSORS, *_TENSORS, c_void_p),
    "memory_allocate": (c_int32, c_void_p, c_size_t, POINTER(c_void_p)),
    "memory_free": (None, c_void_p, c_void_p),
    "memory_copy": (c_int32, c_void_p, c_void_p, c_void_p, c_size_t),
    "last_error": (c_char_p,),
    "metadata": (c_char_p,),
}
_STATE_FUNCTIONS: dict[str, tuple[Any, ...]] = {  # which release 0.1.0 lacks
    "info": (POINTER(ModelInfo),),
    "session_copy": (c_int32, c_void_p, c_void_p, c_void_p),
    "session_save": (c_int32, c_void_p, c_void_p, c_size_t, c_void_p),
    "session_restore": (c_int32, c_void_p, c_char_p, c_size_t, c_void_p),
}

# Models of the same file share one library, for as long as any of them lives.
_loaded: "weakref.WeakValueDictionary[tuple[object, ...], Library]" = weakref.WeakValueDictionary()
# These stay loaded. Unloading kernels at whatever moment a model is collected could break a graph capture.
_gpu_libraries: "list[Library]" = []


class Library:
    def __init__(self, path: Path) -> None:
        with _open(path) as file:
            name = model_name(path, file)
            try:
                image = Image(path, file, f"{name}_session_create")
                weakref.finalize(self, image.close).atexit = False
                self.functions: dict[str, Any] = _declared(image, name, _FUNCTIONS)
                self.metadata: dict[str, Any] = json.loads(self.functions["metadata"]())
                if has_functions(self.metadata):
                    self.functions |= _declared(image, name, _STATE_FUNCTIONS | _entry_points(self.metadata))
                if any(function.signature.has_bounded_outputs for function in functions_of(self.metadata)):
                    self.functions |= _declared(image, name, {"result_shapes": (c_int32, c_void_p, *_TENSORS)})
                if GENERATOR in self.metadata["state"]:
                    self.functions |= _declared(image, name, {"session_seed": (c_int32, c_void_p, ctypes.c_uint64)})
                if "task" in self.metadata:
                    self.functions |= _declared(image, name, {"task_api": (c_void_p,)})
                self.watch = OverwriteWatch(path, file.fileno())
            except (OSError, AttributeError) as error:
                raise Error(f"cannot load {path}: {error}") from None
        # The private copy cannot find the file beside the library by itself.
        is_external = self.metadata["weights"] == "external"
        self.external_weights = path.resolve().with_name(f"{name}.weights") if is_external else None
        if memory_of(self.metadata).is_on_gpu:
            _gpu_libraries.append(self)

    @staticmethod
    def shared(path: Path) -> "Library":
        with _open(path) as file:
            facts = os.fstat(file.fileno())
        version = (path.resolve(), facts.st_dev, facts.st_ino, facts.st_size, facts.st_ctime_ns)
        library = _loaded.get(version)
        if library is None or library.watch.has_noticed():  # a file's times may be too coarse to tell
            library = _loaded[version] = Library(path)
        return library

    def create_model(self, model: c_void_p, device: int = 0, weights: Path | None = None) -> None:
        path = weights or self.external_weights
        options = ModelOptions(ctypes.sizeof(ModelOptions), device, None if path is None else os.fsencode(path))
        self.call("model_create", options, model)

    def prefix_of(self, function: int) -> str:
        """Of the names of that function's `run` and `output_shapes`."""
        return f"{self.metadata['functions'][function]['name']}_" if function else ""

    def call(self, function: str, *args: Any) -> None:
        self.check(self.functions[function](*args))

    def check(self, status: int) -> None:
        if status:
            error = CallError(self.functions["last_error"]().decode(errors="replace"))
            error.status = status
            raise error


def _entry_points(metadata: dict[str, Any]) -> dict[str, tuple[Any, ...]]:
    return {f"{x['name']}_{verb}": _FUNCTIONS[verb] for x in metadata["functions"] for verb in ("output_shapes", "run")}


def _declared(image: Image, name: str, prototypes: dict[str, tuple[Any, ...]]) -> dict[str, Any]:
    functions = {function: image.handle[f"{name}_{function}"] for function in prototypes}
    for function, (result, *parameters) in prototypes.items():
        functions[function].restype, functions[function].argtypes = result, parameters
    return functions


def _open(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
