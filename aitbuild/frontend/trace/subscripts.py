"""`x[t]`, where `t` is a tensor with no axes. Torch 2.11 needs its value while it traces."""

from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_integer_dtype


def reads_a_position(subscript: Any) -> bool:
    """Whether it has such a position, and gives a view all the same."""
    parts = [y for x in _items(subscript) for y in ((x.start, x.stop) if isinstance(x, slice) else [x])]
    others = (x for x in parts if not _is_position(x))
    is_view = all(x is None or x is Ellipsis or type(x) in (int, torch.SymInt) for x in others)
    return is_view and any(map(_is_position, parts))


def get_item(x: Tensor, subscript: Any) -> Tensor:
    items, axis = _items(subscript), 0
    skipped = x.dim() - sum(item is not None and item is not Ellipsis for item in items)
    for item in items:
        if item is Ellipsis:
            axis += skipped
        elif item is None:
            x, axis = x.unsqueeze(axis), axis + 1
        elif isinstance(item, slice):
            x, axis = torch.ops.aten.slice(x, axis, _number(item.start), _number(item.stop), item.step or 1), axis + 1
        else:
            x = x.select(axis, _number(item))
    return x


def set_item(x: Tensor, subscript: Any, value: Any) -> None:
    part = get_item(x, subscript)
    if not isinstance(value, Tensor):
        part.fill_(value)
    else:
        part.copy_(value.reshape(value.shape[max(value.dim() - part.dim(), 0) :]))


def is_from_data(number: Any) -> bool:
    return isinstance(number, torch.SymInt) and not number.node.has_hint()


def _items(subscript: Any) -> tuple[Any, ...]:
    return subscript if isinstance(subscript, tuple) else (subscript,)


def _is_position(item: Any) -> bool:
    """A tensor of uint8 is a mask."""
    return isinstance(item, Tensor) and not item.dim() and is_integer_dtype(item.dtype) and item.dtype != torch.uint8


def _number(item: Any) -> Any:
    return item.item() if isinstance(item, Tensor) else item
