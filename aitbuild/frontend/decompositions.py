"""The operators that are built from torch's own definitions of them."""

from collections.abc import Container
from typing import Any

import torch

from aitbuild.frontend.lowering import lowering_of

# Core ATen keeps these whole, but torch's definitions of them fuse as well as our own would.
_ALSO_DECOMPOSED = (
    *(f"{kind}{rank}d" for kind in ("upsample_nearest", "_upsample_nearest_exact") for rank in (1, 2, 3)),
    *("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "upsample_bicubic2d", "grid_sampler_2d"),
)


def decompositions(even_if_lowered: Container[object]) -> Any:
    table = torch.export.default_decompositions()
    packets = [getattr(torch.ops.aten, name) for name in _ALSO_DECOMPOSED]
    table.update(torch._decomp.get_decompositions(packets))
    for overload in [x for x in table if lowering_of(x) is not None and x not in even_if_lowered]:
        del table[overload]
    return table
