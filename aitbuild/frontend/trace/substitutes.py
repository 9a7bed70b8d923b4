"""Equivalents that tracing sees in place of operators that would fix a dynamic size, or that have no kernel."""

import contextlib
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn import functional

from aitbuild.frontend.lowering import recurrent


@contextlib.contextmanager
def substituting() -> Iterator[None]:
    # Torch 2.11 divides a pool's size in a way that ties it to being odd or even.
    with mock.patch.object(torch._meta_registrations, "div_rtn", operator.floordiv, create=True), _Substitutes():
        yield


class _Substitutes(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").split(".")[0]
        if name in recurrent.CELLS and len(args) == 9 and isinstance(args[3], bool):  # not a packed sequence
            return _recurrent(func, name, *args)
        if func is torch.stft and not (args[0] if args else kwargs["input"]).is_complex():
            return _stft(*args, **kwargs or {})
        return (_max_pool1d if name == "max_pool1d" else func)(*args, **kwargs or {})


def _recurrent(original: Callable[..., Any], cell: str, x: torch.Tensor, first: Any, weights: Any, *how: Any) -> Any:
    has_biases, _, dropout, training, is_bidirectional, is_batch_first = how
    if training and dropout:
        return original(x, first, weights, *how)
    x, states = x.transpose(0, 1) if is_batch_first else x, list(first) if cell == "lstm" else [first]
    result, *last = recurrent.OPERATOR(x, states, list(weights), cell, has_biases, 2 if is_bidirectional else 1)
    return (result.transpose(0, 1) if is_batch_first else result, *last)


def _max_pool1d(
    input: torch.Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    def pair(height: int, width: Any) -> tuple[int, int]:
        return height, width if isinstance(width, int) else width[0]

    window = pair(1, kernel_size), pair(1, stride or kernel_size), pair(0, padding), pair(1, dilation)
    return functional.max_pool2d(input.unsqueeze(-2), *window, ceil_mode).squeeze(-2)


def _stft(
    input: torch.Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: torch.Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> torch.Tensor:
    """As a product of the frames with a table of windowed waves. That stays in float32 at any `precision`."""
    length = win_length or n_fft
    margin = (n_fft - length) // 2
    if center:
        input = functional.pad(input.unsqueeze(-2), [n_fft // 2] * 2, pad_mode).squeeze(-2)
    elif align_to_window:
        input = functional.pad(input, [margin] * 2)
    with torch.autocast("cpu", enabled=False):
        weights = torch.ones(length) if window is None else window
        weights = functional.pad(weights.double(), [margin, n_fft - length - margin]) / (
            n_fft**0.5 if normalized else 1
        )
        count = n_fft if onesided is False else n_fft // 2 + 1
        angles = (torch.arange(n_fft)[:, None] * torch.arange(count) % n_fft).double() * (-2 * math.pi / n_fft)
        waves = (torch.cat([angles.cos(), angles.sin()], 1) * weights[:, None]).to(input.dtype)
        parts = (input.unfold(-1, n_fft, hop_length or n_fft // 4) @ waves).transpose(-1, -2)
    real, imag = parts[..., :count, :], parts[..., count:, :]
    return torch.complex(real, imag) if return_complex else torch.stack([real, imag], -1)
