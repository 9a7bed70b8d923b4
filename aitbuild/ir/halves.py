"""Arithmetic on large arrays of a half type, in little more memory than they take themselves."""

import threading

import numpy as np

from aitbuild.arrays import Array
from aitbuild.threads import in_parallel

_PART_ELEMENTS = 1 << 25  # few and large, since a BLAS's threads wait long for each other on a busy machine
_TASK_ELEMENTS = 1 << 21
_buffers = threading.local()


def widened(half: Array, out: Array | None = None) -> Array:
    """As float32."""
    out = np.empty_like(half, np.float32) if out is None else out
    if half.dtype == np.float16:
        np.copyto(out, half)
    else:
        np.left_shift(half.view(np.uint16), 16, out=out.view(np.uint32), dtype=np.uint32)  # faster than astype
    return out


def product_with_half(left: Array, right: Array) -> Array:
    """The matrix product, with `right` widened some columns at a time."""
    if right.ndim > 2 and any(
        stride and size > 1 for size, stride in zip(right.shape, right.strides[:-2], strict=False)
    ):
        return np.asarray(left @ widened(right))
    columns = right[(0,) * (right.ndim - 2)].T
    left = np.broadcast_to(left, (*np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), *left.shape[-2:]))
    rows = left.reshape(-1, left.shape[-1])
    step = max(_PART_ELEMENTS // columns.shape[1], 1)
    parts = [rows @ _in_buffer(columns[start : start + step]).T for start in range(0, len(columns), step)]
    return np.concatenate(parts, -1).reshape(*left.shape[:-1], len(columns))


def _in_buffer(half: Array) -> Array:
    """Widened on all cores, into memory that the next call uses again."""
    if not half.flags.c_contiguous and half.strides[0] < half.strides[1]:
        return _in_buffer(half.T).T
    if len(getattr(_buffers, "floats", ())) < half.size:
        _buffers.floats = np.empty(half.size, np.float32)
    result: Array = _buffers.floats[: half.size].reshape(half.shape)
    step = max(_TASK_ELEMENTS // half.shape[1], 1)
    in_parallel(lambda row: widened(half[row : row + step], result[row : row + step]), range(0, len(half), step))
    return result
