"""The layouts that kernels read. Each function gives a view that equals its operand, of a copy in that layout.

So the graph still means the same. A constant's copy moves to the pack step, and an activation's usually fuses into the
kernel that produces it.
"""

from aitbuild.formats.dtypes import DType
from aitbuild.ir import ops, views
from aitbuild.ir.access import as_rows
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ZERO, Index, ceil_div, round_up

COPY_BYTES = 16  # that a GPU thread copies at a time


def in_rows(x: Node, dtype: DType, alignment: int) -> Node:
    """With contiguous rows that each start at a multiple of `alignment` elements. It is copied only if it must be."""
    if x.dtype.name == dtype.name and as_rows(x, alignment):
        return x
    return views.narrow(ops.copy(_padded(x, 1, alignment), dtype), -1, 0, x.shape[-1])


def in_columns(b: Node, dtype: DType, alignment: int) -> Node:
    """With contiguous columns that each start at a multiple of `alignment` elements."""
    padded = _padded(views.transpose(b), 1, alignment)
    return views.transpose(views.narrow(ops.copy(padded, dtype), -1, 0, b.shape[-2]))


def in_panels(b: Node, dtype: DType, width: int) -> Node:
    """In panels of `width` columns, each with its rows one after another: see static/cpu/panels.h."""
    depth, columns = b.shape[-2:]
    padded = _padded(views.transpose(b), width, 1)
    return _through(b, padded, (ceil_div(columns, width), width, depth), (-2, -1), dtype)


def in_panels_of_words(b: Node, dtype: DType, width: int) -> Node:
    """As `in_panels`, for bytes: each column's next four lie together."""
    depth, columns = b.shape[-2:]
    padded = _padded(views.transpose(b), width, 4)
    return _through(b, padded, (ceil_div(columns, width), width, ceil_div(depth, 4), 4), (-3, -2), dtype)


def in_permuted_columns(b: Node, dtype: DType) -> Node:
    """As `in_columns`, with each 32 in an order that gives a tensor core's thread 8 neighbouring results."""
    padded = _padded(views.transpose(b), 32, COPY_BYTES // dtype.size)
    return _through(b, padded, (ceil_div(b.shape[-1], 32), 4, 4, padded.shape[-1] * 2), (-3, -2), dtype)


def _through(b: Node, padded: Node, split: tuple[Index | int, ...], swapped: tuple[int, int], dtype: DType) -> Node:
    """`padded` is the transpose of `b`. Its matrices are stored in the shape `split`, with two axes swapped."""
    *batch, depth, columns = b.shape
    stored = ops.copy(views.transpose(views.reshape(padded, (*batch, *split)), *swapped), dtype)
    restored = views.reshape(views.transpose(stored, *swapped), padded.shape)
    return views.transpose(views.narrow(views.narrow(restored, -1, 0, depth), -2, 0, columns))


def _padded(x: Node, row_multiple: int, column_multiple: int) -> Node:
    multiples = [1] * (x.rank - 2) + [row_multiple, column_multiple]
    return views.pad(x, [(ZERO, round_up(size, n) - size) for size, n in zip(x.shape, multiples, strict=True)])
