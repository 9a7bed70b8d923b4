"""Torch's element types and tensor files."""

from collections.abc import Mapping
from pathlib import Path

import torch
from torch.utils import _pytree as pytree

from aitbuild.formats import dtypes
from aitbuild.formats.arrays import Array, numpy_type, write_arrays
from aitbuild.formats.dtypes import LARGE, DType

DATA_DEPENDENT = "a size or a position that depends on the values in a tensor"


class UnsupportedError(Exception):
    """A lowering cannot handle these arguments. The importer adds the operator and the place."""


def type_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def from_torch(dtype: torch.dtype) -> DType:
    if type_name(dtype) not in dtypes.STORED_BY_NAME:
        kind = "quantised tensors" if type_name(dtype).startswith("q") else "tensors"
        raise UnsupportedError(f"{kind} of type {type_name(dtype)}")
    return dtypes.STORED_BY_NAME[type_name(dtype)]


def to_torch(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def from_array(array: Array) -> torch.Tensor:
    """Through its bytes, since torch takes no NumPy array of bfloat16."""
    return torch.from_numpy(array.reshape(-1).view("uint8")).view(to_torch(array.dtype.name)).reshape(array.shape)


def tensors_in(nested: object) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(nested) if isinstance(leaf, torch.Tensor)]


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is dense, has data, and is of no class of the model's own."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided and not tensor.is_meta


def identity(tensor: torch.Tensor) -> tuple[object, ...]:
    """Tied tensors have the same."""
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def is_large(tensor: torch.Tensor) -> bool:
    """Whether it holds a finite float as large as those that masks are made of."""
    if not tensor.is_floating_point() or not tensor.numel() or tensor.element_size() == 1:
        return False
    if all(abs(float(extreme)) < LARGE for extreme in tensor.detach().aminmax()):
        return False
    return bool(((tensor.abs() >= LARGE) & tensor.isfinite()).any())


def is_zero(tensor: torch.Tensor) -> bool:
    """In every bit."""
    return not tensor.detach().reshape(-1).contiguous().view(torch.uint8).any()


def to_array(tensor: torch.Tensor) -> Array:
    """It shares a dense tensor's memory."""
    flat = tensor.detach().resolve_neg().reshape(-1)
    data = flat.clone(memory_format=torch.contiguous_format) if flat.stride(0) != 1 else flat
    return data.view(torch.uint8).numpy().view(numpy_type(from_torch(tensor.dtype))).reshape(tensor.shape)


def save_tensors(path: Path, tensors: Mapping[str, torch.Tensor]) -> None:
    write_arrays(path, {name: to_array(tensor) for name, tensor in tensors.items()})
