"""A weight in a half type that acts as float32, for a model that is too large to be widened all at once."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

aten = torch.ops.aten

_PART_ELEMENTS = 1 << 25  # widened at a time
_SELECTIONS = (aten.embedding.default, aten.index_select.default, aten.index.Tensor)
_buffer = torch.empty(0, dtype=torch.float32, device="cpu")


class WidenedOnUse(torch.Tensor):
    half_data: torch.Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, data: torch.Tensor) -> "WidenedOnUse":
        layout = {"strides": data.stride(), "storage_offset": data.storage_offset()}
        tensor: WidenedOnUse = torch.Tensor._make_wrapper_subclass(cls, data.shape, dtype=torch.float32, **layout)  # type: ignore[arg-type]
        tensor.half_data = data
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, *rest = args
        for argument, value in zip(function._schema.arguments, args, strict=False):
            if isinstance(value, cls) and argument.alias_info and argument.alias_info.is_write:
                raise RuntimeError(f"{function} writes to a weight")
        if isinstance(first, cls) and function.is_view and function is not aten.view.dtype:
            return pytree.tree_map_only(torch.Tensor, cls, function(first.half_data, *rest, **kwargs or {}))
        if isinstance(first, cls) and function in _SELECTIONS:
            return function(first.half_data, *rest, **kwargs or {}).float()
        if function in (aten.mm.default, aten.addmm.default) and isinstance(args[-1], cls) and not kwargs:
            product = _product(_whole(args[-2]), args[-1].half_data)
            return product + _whole(first) if function is aten.addmm.default else product
        args, kwargs = pytree.tree_map(_whole, (args, kwargs or {}))
        return function(*args, **kwargs)


def _whole(value: Any) -> Any:
    return value.half_data.float() if isinstance(value, WidenedOnUse) else value


def _product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    parts = right.split(max(_PART_ELEMENTS // len(right), 1), dim=1)
    return torch.cat([left @ _in_buffer(part) for part in parts], dim=1)


def _in_buffer(matrix: torch.Tensor) -> torch.Tensor:
    """Widened into memory that the next call uses again, since fresh pages would cost more than the product."""
    if matrix.stride(0) < matrix.stride(1):
        return _in_buffer(matrix.T).T
    if len(_buffer) < matrix.numel():
        _buffer.resize_(matrix.numel())
    return _buffer[: matrix.numel()].view(matrix.shape).copy_(matrix)
