"""Finds the weights that loading a checkpoint left as they were initialised.

A model's code may rename, copy, convert or fill a weight after it loads a checkpoint. So every operator that runs
meanwhile is watched, and a mark that says how the values came about follows them from storage to storage.
"""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from aitbuild.frontend.tensors import tensors_in

aten = torch.ops.aten

_BLANK_MAKERS = {
    *(aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty, aten.new_empty_strided),
    *(aten.zeros, aten.zeros_like, aten.new_zeros, aten.zero_),
    *(aten.ones, aten.ones_like, aten.new_ones),
    *(aten.full, aten.full_like, aten.new_full),
}
_OVERWRITERS = {
    aten.copy_,
    aten.fill_,
    aten.index_put_,
    aten.index_copy_,
}  # which replace their first argument's values


class Initial(Enum):
    BLANK = auto()  # a constant, or memory that nothing has written
    RANDOM = auto()


@dataclass(frozen=True)
class Fault:
    """Why a weight is not the one that the user meant. It is an error only if the kept outputs need the weight."""

    cause: str
    advice: str


Mark = Initial | Fault | None  # None is for data, such as what a file held
Marks = frozenset[tuple[StorageWeakRef, Initial | Fault]]


class Tracker(TorchDispatchMode):
    supports_higher_order_operators = True  # such as torch.cond, whose results count as data

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._marks: dict[StorageWeakRef, Initial | Fault] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Hiding the mode from dynamo would import it, which takes seconds when only the weights have changed."""
        return False

    def marks(self) -> Marks:
        return frozenset(self._marks.items())

    def mark_of(self, tensor: torch.Tensor) -> Mark:
        storage = storage_of(tensor)
        return None if storage is None else self._marks.get(storage)

    def blame(self, tensors: Iterable[torch.Tensor], fault: Fault) -> None:
        """A weight keeps its first fault."""
        for tensor in tensors:
            if not isinstance(self.mark_of(tensor), Fault):
                self._set(tensor, fault)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is aten.lift_fresh.default and result.numel() == 1:  # as in nn.Parameter(torch.tensor(0.07))
            self._set(result, Initial.BLANK)
        elif isinstance(func, torch._ops.OpOverload) and not _moves_a_view(func):
            mark = self._mark_of_result(func, args[:1] if func.is_view else args)  # `to` is a view that may copy
            for tensor in tensors_in(result):
                # Zeroing one row of a table says nothing about its other rows.
                if not (isinstance(mark, Initial) and _writes_a_part(func, tensor)):
                    self._set(tensor, mark)
        return result

    def _mark_of_result(self, func: Any, args: Any) -> Mark:
        if torch.Tag.nondeterministic_seeded in func.tags:
            return Initial.RANDOM
        if func.overloadpacket in _BLANK_MAKERS or func is aten.fill_.Scalar:
            return Initial.BLANK
        marks = [self.mark_of(x) for x in tensors_in(args[1:] if func.overloadpacket in _OVERWRITERS else args)]
        if fault := next((mark for mark in marks if isinstance(mark, Fault)), None):
            return fault
        if not marks or None in marks:
            return None
        return Initial.RANDOM if Initial.RANDOM in marks else Initial.BLANK

    def _set(self, tensor: torch.Tensor, mark: Mark) -> None:
        if (storage := storage_of(tensor)) is None:
            return
        if mark is None:
            self._marks.pop(storage, None)
        else:
            self._marks[storage] = mark


def marked(tensors: Mapping[str, torch.Tensor], marks: Marks) -> dict[str, Initial | Fault]:
    by_storage = dict(marks)
    return {name: by_storage[key] for name, tensor in tensors.items() if (key := storage_of(tensor)) in by_storage}


def storage_of(tensor: torch.Tensor) -> StorageWeakRef | None:
    with contextlib.suppress(RuntimeError, ValueError):  # a sparse tensor has none, nor has a lazy layer's weight
        return StorageWeakRef(tensor.untyped_storage())
    return None


def _moves_a_view(func: Any) -> bool:
    return func.overloadpacket is aten.set_ or torch.Tag.inplace_view in func.tags


def _writes_a_part(func: Any, tensor: torch.Tensor) -> bool:
    if not func._schema.is_mutable or storage_of(tensor) is None:
        return False
    is_indexed = func.overloadpacket in (aten.index_put_, aten.index_copy_)
    return is_indexed or tensor.numel() * tensor.element_size() < tensor.untyped_storage().nbytes()
