"""`nn.TransformerEncoder` skips trailing padding in eager and gives zeros there. Its other path does not."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch


@contextlib.contextmanager
def without_fast_path(model: torch.nn.Module) -> Iterator[None]:
    """Takes the path that can be traced, and gives it the fast one's zeros."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    with contextlib.ExitStack() as stack:
        stack.callback(torch.backends.mha.set_fastpath_enabled, was_enabled)
        torch.backends.mha.set_fastpath_enabled(False)
        for module in model.modules() if was_enabled else ():
            if type(module).forward is torch.nn.TransformerEncoder.forward and module.use_nested_tensor:
                _zero_padding(module, stack)
        yield


def has_fast_path(model: torch.nn.Module) -> bool:
    return any(isinstance(module, torch.nn.MultiheadAttention) for module in model.modules())


def _zero_padding(encoder: Any, stack: contextlib.ExitStack) -> None:
    paddings: list[torch.Tensor | None] = []

    def before(_: Any, args: Any, kwargs: Any) -> None:
        given = inspect.signature(encoder.forward).bind(*args, **kwargs).arguments
        is_fast = given.get("mask") is None and given["src"].dim() == 3
        paddings.append(given.get("src_key_padding_mask") if is_fast else None)

    def after_last_layer(_: Any, args: Any, result: torch.Tensor) -> torch.Tensor:
        if not paddings or (padding := paddings.pop()) is None:
            return result
        is_padding = padding != 0
        only_trails = (is_padding == (is_padding.cumsum(1) > 0)).all()
        return result.masked_fill((is_padding & only_trails)[..., None], 0)

    stack.enter_context(encoder.register_forward_pre_hook(before, with_kwargs=True))
    stack.enter_context(encoder.layers[-1].register_forward_hook(after_last_layer))
