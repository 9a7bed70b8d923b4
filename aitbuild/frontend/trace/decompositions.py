"""The operators that are built from definitions in terms of other operators. Most definitions are torch's own."""

from collections.abc import Callable, Container, Iterator
from functools import partial
from typing import Any

import torch

from aitbuild.frontend.lowering import is_lowered
from aitbuild.frontend.lowering.resizing import nearest

_PT2E = (
    *("quantize_per_tensor", "quantize_per_channel", "quantize_per_token", "choose_qparams_per_token"),
    *("dequantize_per_tensor", "dequantize_per_channel", "dequantize_per_channel_group", "dequantize_per_token"),
    "choose_qparams_per_token_asymmetric",
)


def decompositions(even_if_lowered: Container[object]) -> Any:
    table = torch.export.default_decompositions()
    table.update(nearest.DECOMPOSITIONS)
    for quantile in (torch.ops.aten.quantile.default, torch.ops.aten.nanquantile.default):
        table[quantile] = partial(_checked_quantile, table[quantile])
    table.update({overload: partial(_by_own_kernel, overload) for overload in _pt2e_operators()})
    for overload in [x for x in table if is_lowered(x) and x not in even_if_lowered]:
        del table[overload]
    return table


def _pt2e_operators() -> Iterator[Any]:
    """Those that the model's code, or loading its program, has registered."""
    for name in _PT2E:
        packet = getattr(torch.ops.quantized_decomposed, name, None)
        yield from (getattr(packet, overload) for overload in packet.overloads()) if packet else ()


def _by_own_kernel(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """Its kernel is plain arithmetic in Python."""
    return overload._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)


def _checked_quantile(define: Callable[..., Any], x: torch.Tensor, q: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Torch's definition leaves this check out while it is traced."""
    torch.ops.aten._assert_async.msg(((q >= 0) & (q <= 1)).all(), "a quantile must be between 0 and 1")
    return define(x, q, *args, **kwargs)
