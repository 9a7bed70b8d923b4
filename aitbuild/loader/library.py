"""The C API, through ctypes."""

import ctypes
import json
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

from aitbuild.dtypes import MAX_RANK
from aitbuild.errors import CallError, Error
from aitbuild.loader.elf import model_name


class Tensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("dtype", c_int32), ("rank", c_int32), ("shape", c_int64 * MAX_RANK))


class ModelOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("device", c_int32), ("weights_path", c_char_p))


class SessionOptions(ctypes.Structure):
    _fields_ = (("struct_size", c_size_t), ("threads", c_int32))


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
_versions: dict[Path, list[int]] = {}  # the inodes that each path has had when it was loaded


class Library:
    def __init__(self, path: Path) -> None:
        name = model_name(path)
        try:
            handle = ctypes.CDLL(_fresh_spelling(path.absolute()))
            self.functions: dict[str, Any] = {function: handle[f"{name}_{function}"] for function in _FUNCTIONS}
        except (OSError, AttributeError) as error:
            raise Error(f"cannot load {path}: {error}") from None
        for function, (result, *parameters) in _FUNCTIONS.items():
            self.functions[function].restype, self.functions[function].argtypes = result, parameters
        self.metadata: dict[str, Any] = json.loads(self.functions["metadata"]())

    def call(self, function: str, *args: Any) -> None:
        if status := self.functions[function](*args):
            error = CallError(self.functions["last_error"]().decode(errors="replace"))
            error.status = status
            raise error


def _fresh_spelling(path: Path) -> str:
    """dlopen gives the old library again for a path that it has seen, even after a rebuild."""
    inodes, inode = _versions.setdefault(path, []), path.stat().st_ino
    if inode not in inodes:
        inodes.append(inode)
    return f"{path.parent}{'/.' * (inodes.index(inode) + 1)}/{path.name}"
