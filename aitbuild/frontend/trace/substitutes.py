"""Equivalents that tracing sees in place of operators that would fix a dynamic size, or that have no kernel."""

import contextlib
import operator
import sys
from collections.abc import Callable, Container, Iterator
from typing import Any
from unittest import mock

import torch
from torch.nn import functional

from aitbuild.frontend.lowering import recurrent
from aitbuild.frontend.trace import spectrograms, subscripts
from aitbuild.frontend.trace.custom_operators import body_of
from aitbuild.frontend.trace.size_substitutes import substitute_for
from aitbuild.frontend.user_errors import running_user_code

_OPERATORS = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)


@contextlib.contextmanager
def substituting(linked: Container[str]) -> Iterator[None]:
    # Torch 2.11 divides a pool's size in a way that ties it to being odd or even.
    dividing = mock.patch.object(torch._meta_registrations, "div_rtn", operator.floordiv, create=True)
    suppressing = _one_batched_nms() if "torchvision.ops.boxes" in sys.modules else contextlib.nullcontext()
    with dividing, suppressing, _Substitutes(linked):
        yield


def _one_batched_nms() -> contextlib.AbstractContextManager[Any]:
    """The function's code is replaced, since a model may have imported the function itself."""

    def batched_nms(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
        return torch.ops.aitbuild.batched_nms(boxes, scores, idxs, iou_threshold)

    return _with_code(sys.modules["torchvision.ops.boxes"].batched_nms, batched_nms)


@contextlib.contextmanager
def _with_code(function: Any, other: Any) -> Iterator[None]:
    own, function.__code__ = function.__code__, other.__code__
    try:
        yield
    finally:
        function.__code__ = own


class _Substitutes(torch.overrides.TorchFunctionMode):
    def __init__(self, linked: Container[str]) -> None:
        super().__init__()
        self._linked = linked

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # The fake kernel of `nms` says that it keeps 2 boxes or more.
        if isinstance(func, _OPERATORS) and str(func).startswith("torchvision.nms"):
            boxes, scores, threshold = args
            return torch.ops.aitbuild.batched_nms(boxes, scores, torch.zeros_like(scores, dtype=torch.int64), threshold)
        if isinstance(func, _OPERATORS) and (body := body_of(func, self._linked)):
            advice = "give its source under `operators`, if its body is not ordinary PyTorch"
            with self, running_user_code(f"tracing through the custom operator {func}", advice=advice):
                return body(*args, **kwargs or {})
        name = getattr(func, "__name__", "").split(".")[0]
        if name in recurrent.CELLS and len(args) == 9 and isinstance(args[3], bool):  # not a packed sequence
            return _recurrent(func, name, *args)
        if name in ("__getitem__", "__setitem__") and subscripts.reads_a_position(args[1]):
            return subscripts.get_item(*args) if name == "__getitem__" else subscripts.set_item(*args)
        if (
            name == "narrow"
            and len(args) == 4
            and (isinstance(args[2], torch.Tensor) or subscripts.is_from_data(args[2]))
        ):
            return _narrow(*args)
        if name == "masked_select" and len(args) == 2:  # whose bound torch takes from the first alone
            return func(*torch.broadcast_tensors(*args))
        substitute = _BY_NAME.get(name) or substitute_for(name, (args, kwargs))
        return (func if substitute is None or (kwargs or {}).get("out") is not None else substitute)(
            *args, **kwargs or {}
        )


def _narrow(x: torch.Tensor, axis: int, start: Any, length: int) -> torch.Tensor:
    first = start if isinstance(start, torch.Tensor) else torch.full((), start)
    return x.index_select(axis, torch.where(first < 0, first + x.shape[axis], first) + torch.arange(length))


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


def _equal(input: torch.Tensor, other: torch.Tensor) -> torch.Tensor | bool:
    """As a tensor, on which a model can branch."""
    return input.shape == other.shape and (input == other).all()


_BY_NAME: dict[str, Callable[..., Any]] = {
    "equal": _equal,
    "allclose": lambda *args, **kwargs: torch.isclose(*args, **kwargs).all(),
    "max_pool1d": _max_pool1d,
    "stft": spectrograms.stft,
    "istft": spectrograms.istft,
}
