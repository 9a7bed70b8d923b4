"""Runs the model in PyTorch, in float32 where it allows that, from its first state."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch

from aitbuild.frontend.model.buffers import slots_of
from aitbuild.frontend.model.calling import FlatModel
from aitbuild.frontend.model.fast_path import has_fast_path, without_fast_path
from aitbuild.frontend.reference.widening import WidenedOnUse
from aitbuild.frontend.tensors import identity, is_plain
from aitbuild.frontend.write_order import writing_in_order

HALVES = (torch.float16, torch.bfloat16)
_MOST_BYTES_WIDENED_AT_ONCE = 1 << 28
_LEAST_WIDENED_ON_USE = 1 << 18  # elements


@dataclass(frozen=True)
class Results:
    outputs: list[torch.Tensor]
    changed: dict[int, torch.Tensor]  # the inputs that the model wrote to, by position


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in HALVES else tensor


def _replace_parameters(model: torch.nn.Module, replacements: Mapping[torch.Tensor, torch.Tensor]) -> None:
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            if parameter in replacements:
                setattr(module, name, replacements[parameter])


def _twins_in(model: torch.nn.Module) -> dict[torch.Tensor, list[torch.Tensor]]:
    tensors = [x for x in (*model.parameters(), *model.buffers()) if is_plain(x)]
    alike: dict[object, list[torch.Tensor]] = {}
    for tensor in tensors:
        alike.setdefault(identity(tensor), []).append(tensor)
    return {tensor: alike[identity(tensor)] for tensor in tensors}


class Eager:
    """It widens the model for good. `state` names the buffers that may change; by default, any may.

    `model` is any of the model's functions. It can call each of them.

    A large model's large weights are widened on each use, unless `is_timed`, which saves twice their memory.
    """

    def __init__(self, model: FlatModel, state: Collection[str] | None, is_timed: bool = False) -> None:
        self._model = model
        self._twins = _twins_in(model)
        self._narrow = {
            tensor: tensor.data for tensor in (*model.parameters(), *model.buffers()) if tensor.dtype in HALVES
        }
        self.is_widened = True
        is_large = not is_timed and sum(data.nbytes for data in self._narrow.values()) > _MOST_BYTES_WIDENED_AT_ONCE
        large = (x for x in model.parameters() if is_large and x in self._narrow and x.numel() >= _LEAST_WIDENED_ON_USE)
        self._stand_ins: dict[torch.Tensor, torch.Tensor] = {
            x: torch.nn.Parameter(WidenedOnUse(x.data), False) for x in large
        }
        _replace_parameters(model, self._stand_ins)
        for tensor, data in self._narrow.items():
            if tensor not in self._stand_ins:
                tensor.data = widened(data)
        self._buffers = [(slot, slot.tensor.clone()) for slot in slots_of(model) if state is None or slot.path in state]

    def widened(self, tensor: torch.Tensor) -> torch.Tensor:
        """An input, or one of the model's tensors, as this model now uses it."""
        return self._stand_ins[tensor] if tensor in self._stand_ins else widened(tensor)

    def own_data(self, weight: torch.Tensor) -> torch.Tensor:
        """In the type that the model gave it."""
        return self._narrow.get(weight, weight.data)

    def replace(self, weight: torch.Tensor, data: torch.Tensor) -> None:
        """Gives a weight other values, of its own type. So do its twins, which are other tensors on the same memory."""
        for tensor in self._twins[weight]:
            if tensor in self._narrow:
                self._narrow[tensor] = data
            if isinstance(stand_in := self._stand_ins.get(tensor), WidenedOnUse):
                stand_in.half_data = data
            tensor.data = widened(data) if self.is_widened and stand_in is None else data

    def meets_halves(self, inputs: Sequence[torch.Tensor]) -> bool:
        return bool(self._narrow) or any(x.dtype in HALVES for x in inputs)

    @property
    def has_changed(self) -> bool:
        def is_same(now: torch.Tensor | None, first: torch.Tensor) -> bool:
            return now is not None and now.shape == first.shape and bool(((now == first) | first.isnan()).all())

        return not all(is_same(slot.current, first) for slot, first in self._buffers)

    @torch.no_grad()
    def reset(self) -> None:
        for slot, first in self._buffers:
            slot.tensor.copy_(first)
            slot.restore()

    def prepared(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        return [(widened(x) if self.is_widened else x).clone(memory_format=torch.contiguous_format) for x in inputs]

    def first_call(self, function: FlatModel, inputs: Sequence[torch.Tensor]) -> Results:
        self.reset()
        try:
            return self.next_call(function, inputs)
        except RuntimeError:
            if not self.is_widened or not self.meets_halves(inputs):
                raise
        self.narrow()  # the model casts to a half type itself, and then needs weights of that type
        return self.first_call(function, inputs)

    def narrow(self) -> None:
        """Gives the model its own types again."""
        self.is_widened = False
        _replace_parameters(self._model, {stand_in: tensor for tensor, stand_in in self._stand_ins.items()})
        for tensor, data in self._narrow.items():
            tensor.data = data

    def next_call(self, function: FlatModel, inputs: Sequence[torch.Tensor]) -> Results:
        if not has_fast_path(self._model) or self.has_changed:
            return self._call(function, inputs)
        # Where a whole row is masked, the fused path of torch's attention layers fails or gives NaN.
        with contextlib.suppress(RuntimeError):
            results = self._call(function, inputs)
            if not any(x.isnan().any() for x in results.outputs):
                return results
        self.reset()
        with without_fast_path(self._model):
            return self._call(function, inputs)

    @torch.no_grad()
    def _call(self, function: FlatModel, inputs: Sequence[torch.Tensor]) -> Results:
        given = self.prepared(inputs)
        versions = [x._version for x in given]
        with writing_in_order():
            outputs = [widened(x).clone() for x in function(*given)]
        return Results(outputs, {n: widened(x) for n, x in enumerate(given) if x._version != versions[n]})
