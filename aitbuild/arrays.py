"""NumPy arrays of every element type, and files of them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from aitbuild.dtypes import BFLOAT16, DType
from aitbuild.files import replacing

Array = NDArray[Any]


def numpy_type(dtype: DType) -> np.dtype[Any]:
    if dtype != BFLOAT16:
        return np.dtype(dtype.name)
    import ml_dtypes  # slow to import

    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


def read_array(path: Path, name: str) -> Array:
    with safetensors.safe_open(path, framework="numpy") as file:
        return _tensor(file, name)


def read_arrays(path: Path) -> dict[str, Array]:
    with safetensors.safe_open(path, framework="numpy") as file:
        return {name: _tensor(file, name) for name in file.offset_keys()}


def write_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(
            safetensors.numpy.save({name: np.require(x, requirements="C") for name, x in arrays.items()})
        )


def _tensor(file: Any, name: str) -> Array:
    if file.get_slice(name).get_dtype() == "BF16":
        numpy_type(BFLOAT16)  # which teaches NumPy the name
    array: Array = file.get_tensor(name)
    return array
