"""Watches `load_state_dict` in a model's own code, which may leave weights out without a word."""

from collections.abc import Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch import nn

from aitbuild.frontend.model.fingerprint import state_of
from aitbuild.frontend.model.unfilled import Fault, Initial, Tracker, storage_of

_SHOWN = 4
_MISSING = Fault(
    "the state dict given to load_state_dict lacks weights that would stay as they were initialised",
    "load or set them too, or leave their results out with `outputs`",
)


def watching_state_dicts(tracker: Tracker) -> AbstractContextManager[Any]:
    original = nn.Module.load_state_dict

    def load_state_dict(self: nn.Module, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        result = original(self, state_dict, *args, **kwargs)
        _judge(tracker, self, state_dict, result.missing_keys, result.unexpected_keys)
        return result

    return mock.patch.object(nn.Module, "load_state_dict", load_state_dict)


def _judge(
    tracker: Tracker, model: nn.Module, given: Mapping[str, Any], missing: Collection[str], unexpected: Collection[str]
) -> None:
    tensors = {name: x for name, x in given.items() if isinstance(x, torch.Tensor)}
    if tensors and all(isinstance(tracker.mark_of(x), Initial) for x in tensors.values()):
        return  # it is no checkpoint, but a copy of a model that was never trained
    own = state_of(model)
    # `model.state_dict() | checkpoint` fills the checkpoint's gaps with the model's own tensors.
    kept = [name for name, x in tensors.items() if name in own and storage_of(x) == storage_of(own[name])]
    left = (name for name in (*missing, *kept) if name in own)
    tracker.blame((own[name] for name in left if _needs_filling(name, own[name], tracker)), _MISSING)

    if dropped := [name for name in unexpected if changes_a_layer(model, name)]:
        cause = f"the state dict given to load_state_dict has {listed(dropped)}, which the model ignores"
        fault = Fault(f"{cause}; that changes", "give the model these tensors too, or drop them from the state dict")
        for name in dropped:
            tracker.blame(owner_of(model, name)[0].parameters(), fault)


def _needs_filling(name: str, tensor: torch.Tensor, tracker: Tracker) -> bool:
    """A buffer of constants, such as a mask or a cache, is usually meant to stay as it is."""
    is_learned = isinstance(tensor, nn.Parameter) or name.endswith(("running_mean", "running_var"))
    mark = tracker.mark_of(tensor)
    return mark is Initial.RANDOM or (mark is Initial.BLANK and is_learned)


def owner_of(model: nn.Module, key: str) -> tuple[nn.Module, list[str]]:
    """The deepest module on a key's path that the model has, and the rest of the path."""
    parts = key.split(".")
    while len(parts) > 1 and (child := model._modules.get(parts[0])) is not None:
        model, parts = child, parts[1:]
    return model, parts


def changes_a_layer(model: nn.Module, key: str) -> bool:
    """Whether a key that the model lacks belongs to one of its layers, as a bias, a scale or an adapter does."""
    owner, rest = owner_of(model, key)
    is_layer = owner._parameters.get("weight") is not None and not owner._modules
    return is_layer and rest != ["num_batches_tracked"]


def listed(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
