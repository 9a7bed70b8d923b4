"""Reading a checkpoint's tensors from a file, an index of shards or a folder."""

import json
import pickle
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from aitbuild.support.errors import Error

_TRANSFORMERS_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


def read_checkpoint(path: Path) -> dict[str, torch.Tensor]:
    if path.is_dir():
        return _read_folder(path)
    try:
        if path.suffix == ".json":
            places = _shards_by_key(path)
        elif path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        else:
            return _state_dict(torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path)))
    except pickle.UnpicklingError:
        message = "it is damaged, or holds more than tensors and so could run code; save model.state_dict() alone"
        raise Error(f"cannot read {path}: {message}") from None
    except Exception as error:
        raise Error(f"cannot read {path}: {str(error).splitlines()[0] if str(error) else 'it is cut short'}") from None
    state: dict[str, torch.Tensor] = {}
    for shard in sorted(set(places.values())):  # where two shards have a key, the index decides
        state |= {name: x for name, x in read_checkpoint(shard).items() if places.get(name, shard) == shard}
    return state


def _shards_by_key(index: Path) -> dict[str, Path]:
    return {key: index.parent / shard for key, shard in json.loads(index.read_text())["weight_map"].items()}


def _read_folder(folder: Path) -> dict[str, torch.Tensor]:
    """Saving again in another format leaves the old files behind, so a folder may have several checkpoints."""
    if (folder / "adapter_config.json").exists():
        advice = "merge it into the weights, or load the folder with `huggingface`"
        raise Error(f"{folder} has an adapter, which `weights` does not apply; {advice}")
    if not (found := _checkpoints_in(folder)):
        raise Error(f"{folder} has no *.safetensors file, no *.index.json and no pytorch_model.bin")
    chosen, *others = found
    rivals = [x for x in others if _is_safetensors(x) == _is_safetensors(chosen) or _is_newer(x, chosen)]
    _require_agreement(chosen, rivals, "name the one that you mean")
    return read_checkpoint(chosen)


def require_newest_for_transformers(folder: Path) -> None:
    """transformers takes the first of these files that it finds, however old."""
    usable, named = _checkpoints_in(folder), (folder / name for name in _TRANSFORMERS_FILES)
    if found := [path for path in named if path.exists() and path in usable]:
        newer = [other for other in found[1:] if _is_newer(other, found[0])]
        _require_agreement(found[0], newer, "transformers would load the older, so remove the one that you do not mean")


def _require_agreement(chosen: Path, rivals: list[Path], advice: str) -> None:
    for rival in rivals:
        one, other = read_checkpoint(chosen), read_checkpoint(rival)
        if not all(_is_same(one[name], other[name]) for name in one.keys() & other.keys()):
            raise Error(f"{chosen.parent} has both {chosen.name} and {rival.name}, whose weights differ; {advice}")


def _is_newer(one: Path, other: Path) -> bool:
    return one.stat().st_mtime > other.stat().st_mtime


def _checkpoints_in(folder: Path) -> list[Path]:
    """The likeliest first. A shard is part of its index's checkpoint, and an index with no shards left is nothing."""
    shards: dict[Path, set[Path]] = {}
    for index in sorted(folder.glob("*.index.json")):
        try:
            shards[index] = set(_shards_by_key(index).values())
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            shards[index] = {index}  # reading it will say what is wrong
    present = {file for files in shards.values() for file in files if file.exists()}
    indexes = [index for index, files in shards.items() if files & present]
    files = {*folder.glob("*.safetensors"), *folder.glob("pytorch_model.bin")}.difference(*shards.values())
    found = [*indexes, *sorted(files)] or list(shards)
    return sorted(found, key=lambda path: not _is_safetensors(path))


def _is_safetensors(path: Path) -> bool:
    return ".safetensors" in path.suffixes


def _is_same(one: object, other: object) -> bool:
    """A copy in a narrower type has the same weights."""
    if not isinstance(one, torch.Tensor) or not isinstance(other, torch.Tensor):
        return True
    narrower = min(one.dtype, other.dtype, key=lambda dtype: dtype.itemsize)
    return torch.equal(one.to(narrower), other.to(narrower))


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
