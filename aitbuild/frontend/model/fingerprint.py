"""Everything about a loaded model that tracing can see, except the values of its parameters and buffers.

Loading a checkpoint can change more than tensors, through hooks. While this stays the same, so does the trace.
"""

import hashlib
from collections.abc import Container, Iterator, Mapping
from typing import Any

import torch

from aitbuild.frontend.model.buffers import empty_buffers
from aitbuild.frontend.tensors import is_plain

_DEEPEST = 6  # counted from the nearest module
_PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.dtype, torch.device)


def state_of(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {**dict(model.named_parameters(remove_duplicate=False)), **dict(model.named_buffers(remove_duplicate=False))}


def fingerprint(model: torch.nn.Module) -> str:
    return _digest(model, {id(tensor) for tensor in state_of(model).values()}, stops_at_modules=False)


def plain_attributes(model: torch.nn.Module) -> dict[str, Any]:
    """Of every module, by their paths: those that are no parameter, buffer or submodule, and buffers that are None."""
    own = vars(torch.nn.Module())
    attributes = [(path, *item) for path, module in model.named_modules() for item in vars(module).items()]
    attributes += [(path, name, None) for path, module in model.named_modules() for name in empty_buffers(module)]
    return {f"{path}.{name}".lstrip("."): value for path, name, value in attributes if name not in own}


def attribute_fingerprints(model: torch.nn.Module) -> dict[str, str]:
    state = {id(tensor) for tensor in state_of(model).values()}
    return {name: _digest(value, state, stops_at_modules=True) for name, value in plain_attributes(model).items()}


def _digest(root: Any, state: Container[int], stops_at_modules: bool) -> str:
    addresses: dict[int, int] = {}  # numbered, to tell which weights are tied
    visited: dict[int, Any] = {}

    def describe(value: Any, depth: int) -> Iterator[str]:
        yield type(value).__qualname__
        if isinstance(value, _PLAIN):
            yield repr(value)
        elif isinstance(value, torch.Tensor):
            yield from _describe_tensor(value, addresses, with_values=id(value) not in state)
        elif hasattr(value, "tobytes"):
            yield hashlib.sha256(value.tobytes()).hexdigest()
        elif stops_at_modules and isinstance(value, torch.nn.Module):
            return
        elif id(value) not in visited and (depth < _DEEPEST or isinstance(value, torch.nn.Module)):
            visited[id(value)] = value
            for part in _parts(value):
                yield from describe(part, 1 if isinstance(value, torch.nn.Module) else depth + 1)

    return hashlib.sha256("\0".join(describe(root, 0)).encode(errors="replace")).hexdigest()


def _describe_tensor(tensor: torch.Tensor, addresses: dict[int, int], with_values: bool) -> Iterator[str]:
    yield f"{tensor.dtype} {tensor.shape}"
    if is_plain(tensor):
        yield f"{tensor.stride()} {addresses.setdefault(tensor.data_ptr(), len(addresses))}"
        if with_values:
            yield hashlib.sha256(tensor.detach().reshape(-1).clone().view(torch.uint8).numpy().data).hexdigest()


def _parts(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, type) or type(value).__name__ == "module":
        return []
    return [part for item in getattr(value, "__dict__", {}).items() for part in item]
