"""Loading `model.weights` strictly: a weight that a checkpoint lacks would silently stay random."""

import json
import pickle
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from aitbuild.manifest.project import Project

_KEY = ("model", "weights")
_SHOWN = 8


def load_checkpoint(model: torch.nn.Module, project: Project, name: str) -> None:
    state = _without_wrappers(_read(project, project.path(name)), model.state_dict().keys())
    if problems := list(_mismatches(model.state_dict(keep_vars=True), state)):
        more = [f"and {len(problems) - _SHOWN} more"] * (len(problems) > _SHOWN)
        more += [f"the file has: {', '.join(map(str, list(state)[:3]))}, ..."] * (len(problems) > _SHOWN)
        raise project.error(_KEY, "\n  ".join([f"{name} does not fit the model:", *problems[:_SHOWN], *more]))
    model.load_state_dict(state, strict=False)


def _read(project: Project, path: Path) -> dict[str, torch.Tensor]:
    if path.is_dir():
        found = sorted(path.glob("*.index.json")) or sorted(path.glob("*.safetensors"))
        if len(found) != 1:
            raise project.error(_KEY, f"{path} must hold one *.index.json or one *.safetensors file, not {len(found)}")
        return _read(project, found[0])
    try:
        if path.suffix == ".json":
            shards = sorted(set(json.loads(path.read_text())["weight_map"].values()))
        elif path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
            return _state_dict(state)
    except pickle.UnpicklingError:
        message = "it is damaged, or holds more than tensors and so could run code; save model.state_dict() alone"
        raise project.error(_KEY, f"cannot read {path}: {message}") from None
    except Exception as error:
        raise project.error(
            _KEY, f"cannot read {path}: {str(error).splitlines()[0] if str(error) else 'it is cut short'}"
        ) from None
    return {name: tensor for shard in shards for name, tensor in _read(project, path.parent / shard).items()}


def _state_dict(loaded: object) -> dict[str, torch.Tensor]:
    if not isinstance(loaded, Mapping):
        raise ValueError(f"it holds a {type(loaded).__name__}, not a state dict")
    if len(holders := _holders(loaded)) > 1:
        raise ValueError(f"it holds weights under {' and '.join(map(repr, holders))}; save one of them alone")
    return dict(loaded[holders[0]] if holders else loaded)


def _holders(loaded: Mapping[Any, Any]) -> list[Any]:
    """The keys under which a training checkpoint has a state dict, beside its optimiser's and its epoch."""
    inner = ((key, value) for key, value in loaded.items() if isinstance(value, Mapping) and value)
    return [
        key
        for key, value in inner
        if not str(key).endswith("_extra_state") and all(isinstance(x, torch.Tensor) for x in value.values())
    ]


def _without_wrappers(state: dict[str, torch.Tensor], expected: Collection[str]) -> dict[str, torch.Tensor]:
    """DataParallel and torch.compile put their own name before every key."""
    for prefix in ("module.", "_orig_mod.", "module."):
        if all(str(name).startswith(prefix) and name not in expected for name in state):
            state = {name.removeprefix(prefix): tensor for name, tensor in state.items()}
    return state


def _mismatches(expected: Mapping[str, object], found: Mapping[str, object]) -> Iterator[str]:
    supplied = {id(expected[name]) for name in found if name in expected}  # a tied weight needs only one of its names
    yield from (f"{name} is missing" for name, tensor in expected.items() if id(tensor) not in supplied)
    for name, tensor in found.items():
        wanted = expected.get(name)
        if name not in expected:
            yield f"{name} is not in the model"
        elif isinstance(wanted, torch.Tensor) and isinstance(tensor, torch.Tensor) and tensor.shape != wanted.shape:
            yield f"{name} has shape {list(tensor.shape)}, and the model's has {list(wanted.shape)}"
