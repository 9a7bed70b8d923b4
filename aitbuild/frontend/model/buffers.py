"""Buffers that a model replaces, as in `self.total = self.total + x`. torch.export overlooks that in a submodule."""

from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Slot:
    path: str
    owner: torch.nn.Module
    name: str
    tensor: torch.Tensor

    @property
    def current(self) -> torch.Tensor | None:
        return self.owner._buffers.get(self.name)

    def restore(self) -> None:
        self.owner._buffers[self.name] = self.tensor


def slots_of(model: torch.nn.Module) -> list[Slot]:
    named = ((path, *path.rpartition("."), x) for path, x in model.named_buffers(remove_duplicate=False))
    return [Slot(path, model.get_submodule(owner), name, tensor) for path, owner, _, name, tensor in named]


def empty_buffers(module: torch.nn.Module) -> list[str]:
    """The module's own buffers that are None. They hold no state, and count as plain attributes."""
    return [name for name, tensor in module._buffers.items() if tensor is None]


def write_back(slots: list[Slot], results: list[torch.Tensor]) -> tuple[list[torch.Tensor], list[str]]:
    """Turns each replacement into a copy. Gives the results, and the buffers whose new value does not fit."""
    changed = [slot for slot in slots if slot.current is not slot.tensor]
    fitting = {
        slot.path: new.clone() for slot in changed if (new := slot.current) is not None and _fits(new, slot.tensor)
    }
    results = [x.clone() for x in results] if fitting else results  # one of them may be an old value
    for slot in changed:
        slot.restore()
        if slot.path in fitting:
            slot.tensor.copy_(fitting[slot.path])
    return results, [slot.path for slot in changed if slot.path not in fitting]


def _fits(new: torch.Tensor, old: torch.Tensor) -> bool:
    is_fixed = all(isinstance(size, int) for size in new.shape)  # comparing a dynamic size would freeze it
    return is_fixed and (new.shape, new.dtype) == (old.shape, old.dtype)
