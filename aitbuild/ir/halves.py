"""Arithmetic on large arrays of a half type, in little more memory than they take themselves."""

from functools import cache
from typing import Any

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.support.threads import in_parallel

_MOST_WIDENED_AT_ONCE = 1 << 22  # elements
_PART_ELEMENTS = 1 << 18  # which stay in a core's cache
_LEAST_COLUMNS = 32
_PARTS_PER_TASK = 8
_FEW_ROWS = 8


def widened(half: Array, out: Array | None = None) -> Array:
    """As float32."""
    out = np.empty_like(half, np.float32) if out is None else out
    if half.dtype == np.float16:
        np.copyto(out, half)
    else:
        np.left_shift(half.view(np.uint16), 16, out=out.view(np.uint32), dtype=np.uint32)  # faster than astype
    return out


def product_with_half(left: Array, right: Array) -> Array:
    """The matrix product. Each core widens a few of the columns of `right` at a time."""
    if right.size <= _MOST_WIDENED_AT_ONCE:
        return np.asarray(left @ widened(right))
    count = right.shape[-1]
    step = max(_PART_ELEMENTS * count // right.size, _LEAST_COLUMNS)

    def multiply(first: int) -> list[Array]:
        parts = [right[..., start : start + step] for start in range(first, count, step)[:_PARTS_PER_TASK]]
        buffer = np.empty_like(parts[0], np.float32)
        with np.errstate(all="ignore"):
            return [_product(left, widened(part, buffer[..., : part.shape[-1]])) for part in parts]

    with _thread_pools().limit(limits=1, user_api="blas"):  # its own threads would spin while they wait for a core
        products = in_parallel(multiply, range(0, count, step * _PARTS_PER_TASK))
    return np.concatenate([product for task in products for product in task], -1)


def _product(left: Array, right: Array) -> Array:
    if left.shape[-2] > _FEW_ROWS:
        return np.asarray(left @ right)
    return np.asarray(left[..., None, :] @ right[..., None, :, :])[..., 0, :]  # row by row, a BLAS repacks nothing


@cache
def _thread_pools() -> Any:
    import threadpoolctl  # slow to import

    return threadpoolctl.ThreadpoolController()
