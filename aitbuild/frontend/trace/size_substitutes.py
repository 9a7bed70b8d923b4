"""Equivalents of torch's functions that need a size as a Python number, or must know whether a tensor is empty."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

from aitbuild.frontend.trace.subscripts import is_from_data


def substitute_for(name: str, arguments: Any) -> Callable[..., Any] | None:
    """None where torch's own function serves."""
    if name == "linspace":  # its own lowering takes dynamic ends
        args, kwargs = arguments
        arguments = args[2] if len(args) > 2 else (kwargs or {}).get("steps")
    if name in _OF_DYNAMIC_NUMBERS:
        is_needed = any(isinstance(x, torch.SymInt | torch.SymFloat) for x in pytree.tree_leaves(arguments))
        return _OF_DYNAMIC_NUMBERS[name] if is_needed else None
    if name in _OF_SELECTIONS:
        sizes = (size for x in pytree.tree_leaves(arguments) if isinstance(x, Tensor) for size in x.shape)
        is_needed = any(map(is_from_data, sizes))
        return _OF_SELECTIONS[name] if is_needed else None
    return None


def _number(value: Any, dtype: torch.dtype) -> Tensor:
    return value.to(dtype) if isinstance(value, Tensor) else torch.full((), value, dtype=dtype)


def _linspace(start: Any, end: Any, steps: Any, *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    """As eager does, it counts from the nearer end, so that both ends are exact."""
    dtype = dtype or torch.get_default_dtype()
    real = torch.float32 if dtype == torch.float32 else torch.float64
    first, last, places = _number(start, real), _number(end, real), torch.arange(steps)
    step = (last - first) / _number(steps - 1, real).clamp(min=1)
    first, last, step = first.double(), last.double(), step.double()  # eager rounds a product and its sum once
    is_early = (places < steps // 2) | (places == 0)
    return torch.where(is_early, first + step * places, last - step * places.flip(0)).to(real).to(dtype)


def _logspace(
    start: Any, end: Any, steps: Any, base: float = 10.0, *, dtype: torch.dtype | None = None, **_: Any
) -> Tensor:
    return torch.pow(base, _linspace(start, end, steps, dtype=torch.float64)).to(dtype or torch.get_default_dtype())


def _cosine_window(
    weights: Sequence[float], window_length: Any, periodic: bool = True, *, dtype: torch.dtype | None = None, **_: Any
) -> Tensor:
    length = _number(window_length, torch.float64)
    angles = torch.arange(window_length).double() * (2 * math.pi) / (length if periodic else length - 1)
    window = sum((weight * (angles * number).cos() for number, weight in enumerate(weights)), torch.zeros(()))
    return torch.where(length == 1, 1.0, window).to(dtype or torch.get_default_dtype())


def _hamming_window(
    window_length: Any, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **named: Any
) -> Tensor:
    return _cosine_window((alpha, -beta), window_length, periodic, **named)


def _frequencies(is_real: bool, n: Any, d: Any = 1.0, *, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    numbers = torch.arange(n // 2 + 1 if is_real else n)
    signed = numbers if is_real else torch.where(numbers < (n + 1) // 2, numbers, numbers - n)
    return torch.div(signed.double(), _number(n, torch.float64) * d).to(dtype or torch.get_default_dtype())


def _one_hot(input: Tensor, num_classes: Any) -> Tensor:
    torch._assert_async(((input >= 0) & (input < num_classes)).all(), "a class is outside the range of one_hot")
    return (input[..., None] == torch.arange(num_classes)).long()


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Sequence) else [value]


def _roll(input: Tensor, shifts: Any, dims: Any = ()) -> Tensor:
    if dims is None or not _listed(dims):
        return _roll(input.flatten(), shifts, 0).view(input.shape)
    for shift, axis in zip(_listed(shifts), _listed(dims), strict=True):
        size = input.shape[axis]
        input = input.index_select(axis, (torch.arange(size) - shift) % _number(size, torch.int64).clamp(min=1))
    return input


def _one_longer(x: Tensor, value: float) -> Tensor:
    """Along every axis, so that it is known not to be empty."""
    return functional.pad(x, (0, 1) * x.dim(), value=value)


def _logsumexp(input: Tensor, dim: Any, keepdim: bool = False) -> Tensor:
    axes = [axis % input.dim() for axis in _listed(dim)]
    real = input if input.is_floating_point() else input.to(torch.get_default_dtype())
    whole = _one_longer(real, -math.inf).logsumexp(axes, keepdim=True)
    kept = whole[tuple(slice(None if axis in axes else -1) for axis in range(input.dim()))]
    return kept if keepdim else kept.squeeze(axes)


def _running_extreme(function: Callable[..., Any], input: Tensor, dim: int) -> Any:
    found = function(_one_longer(input, 0), dim)
    return type(found)([part[(slice(-1),) * input.dim()] for part in found])


def _diff(input: Tensor, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    x = torch.cat([part for part in (prepend, input, append) if part is not None], dim) if n else input
    for _ in range(n):
        places = torch.arange(torch.sym_max(x.shape[dim] - 1, 0))
        later, earlier = x.index_select(dim, places + 1), x.index_select(dim, places)
        x = later != earlier if x.dtype == torch.bool else later - earlier
    return x


def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: Any = None) -> Tensor:
    distances: Tensor = torch.linalg.vector_norm(x1[..., None, :] - x2[..., None, :, :], p, dim=-1)
    return distances


_OF_DYNAMIC_NUMBERS: dict[str, Callable[..., Any]] = {
    "linspace": _linspace,
    "logspace": _logspace,
    "hann_window": partial(_cosine_window, (0.5, -0.5)),
    "hamming_window": _hamming_window,
    "blackman_window": partial(_cosine_window, (0.42, -0.5, 0.08)),
    "fft_fftfreq": partial(_frequencies, False),
    "fft_rfftfreq": partial(_frequencies, True),
    "one_hot": _one_hot,
}
_OF_SELECTIONS: dict[str, Callable[..., Any]] = {
    "roll": _roll,
    "logsumexp": _logsumexp,
    "cummax": partial(_running_extreme, torch.cummax),
    "cummin": partial(_running_extreme, torch.cummin),
    "diff": _diff,
    "cdist": _cdist,
}
