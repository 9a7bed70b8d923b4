"""The operators that are built from definitions in terms of other operators. Most definitions are torch's own."""

from collections.abc import Callable, Container
from functools import partial
from typing import Any

import torch

from aitbuild.frontend.lowering import lowering_of
from aitbuild.frontend.lowering.resizing import nearest


def decompositions(even_if_lowered: Container[object]) -> Any:
    table = torch.export.default_decompositions()
    table.update(nearest.DECOMPOSITIONS)
    for quantile in (torch.ops.aten.quantile.default, torch.ops.aten.nanquantile.default):
        table[quantile] = partial(_checked_quantile, table[quantile])
    for overload in [x for x in table if lowering_of(x) is not None and x not in even_if_lowered]:
        del table[overload]
    return table


def _checked_quantile(define: Callable[..., Any], x: torch.Tensor, q: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
    """Torch's definition leaves this check out while it is traced."""
    torch.ops.aten._assert_async.msg(((q >= 0) & (q <= 1)).all(), "a quantile must be between 0 and 1")
    return define(x, q, *args, **kwargs)
