"""NumPy arrays of every element type, and files of them."""

import json
import mmap
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

from aitbuild.formats.dtypes import BFLOAT16, FLOAT8, STORED_BY_NAME, DType
from aitbuild.support.files import replacing

Array = NDArray[Any]

_LEAST_MAPPED_BYTES = 1 << 22
_TYPE_NAMES = {"BOOL": "bool", "BF16": "bfloat16", "F8_E4M3": FLOAT8.name} | {
    f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("float", "int", "uint") for bits in (8, 16, 32, 64)
}


def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype not in (BFLOAT16, FLOAT8):
        return np.dtype(dtype.name)
    import ml_dtypes  # slow to import

    found: np.dtype[Any] = np.dtype(getattr(ml_dtypes, dtype.name))
    return found


class MappedArrays:
    """A safetensors file of ours. An array is read where it lies, and takes memory only for as long as it is kept."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            header = file.read(int.from_bytes(file.read(8), "little"))
            self._entries, self._start = json.loads(header), file.tell()

    def __getitem__(self, name: str) -> Array:
        entry = self._entries[name]
        start, end = entry["data_offsets"]
        if end - start < _LEAST_MAPPED_BYTES:
            data = np.fromfile(self._path, np.uint8, end - start, offset=self._start + start)
        else:
            page, margin = divmod(self._start + start, mmap.PAGESIZE)
            flags = mmap.MAP_SHARED | mmap.MAP_POPULATE  # which is quicker than a fault for each page
            with self._path.open("rb") as file:
                pages = mmap.mmap(
                    file.fileno(), margin + end - start, flags, mmap.PROT_READ, offset=page * mmap.PAGESIZE
                )
            data = np.frombuffer(pages, np.uint8, offset=margin)
        return data.view(numpy_type(STORED_BY_NAME[_TYPE_NAMES[entry["dtype"]]])).reshape(entry["shape"])


def read_arrays(path: Path) -> dict[str, Array]:
    with safetensors.safe_open(path, framework="numpy") as file:
        return {name: _tensor(file, name) for name in file.offset_keys()}


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """As safetensors. That library's own writers hold Python's lock, and some releases first copy every array."""
    header, end = {}, 0
    codes = {name: code for code, name in _TYPE_NAMES.items()}
    widest_first = sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0]))  # which keeps each aligned
    for name, array in widest_first:
        header[name] = {
            "dtype": codes[array.dtype.name],
            "shape": array.shape,
            "data_offsets": [end, end + array.nbytes],
        }
        end += array.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(np.ravel(array).view(np.uint8).data for _, array in widest_first)


def _tensor(file: Any, name: str) -> Array:
    if file.get_slice(name).get_dtype() == "BF16":
        numpy_type(BFLOAT16)  # which teaches NumPy the name
    array: Array = file.get_tensor(name)
    return array
