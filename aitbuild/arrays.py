"""NumPy arrays of every element type, and files of them."""

from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors
from numpy.typing import NDArray

from aitbuild.dtypes import BFLOAT16, DType

Array = NDArray[Any]


def numpy_type(dtype: DType) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if dtype == BFLOAT16 else dtype.name)


def read_array(path: Path, name: str) -> Array:
    with safetensors.safe_open(path, framework="numpy") as file:
        array: Array = file.get_tensor(name)
    return array


def read_arrays(path: Path) -> dict[str, Array]:
    with safetensors.safe_open(path, framework="numpy") as file:
        return {name: file.get_tensor(name) for name in file.offset_keys()}
