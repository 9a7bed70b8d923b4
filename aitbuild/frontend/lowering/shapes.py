"""Operators that only rearrange. Each is logical: the strides that tracing saw play no part."""

from collections.abc import Sequence
from typing import Any

from aitbuild.frontend.lowering.call import Call, Lowering, axes_of, fixed
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ZERO, Index, combine, index, is_nonnegative
from aitbuild.ir.scalar import cast
from aitbuild.ir.shapes import coords

Size = Index | int


def _reshape(call: Call, x: Node, *_: Any) -> Node:
    return views.reshape(x, call.shape)


def _expand(call: Call, x: Node, *_: Any) -> Node:
    return views.broadcast(x, call.shape)


def _from_start(position: Size, extent: Index) -> Index:
    position = index(position)
    if is_nonnegative(position):
        return position
    if is_nonnegative(-1 - position):
        return position + extent
    return position + extent * combine("min", combine("max", -position, ZERO), index(1))


def _slice(call: Call, x: Node, axis: int, start: Size | None, end: Size | None, step: Size) -> Node:
    first = combine("max", _from_start(start or 0, x.shape[axis]), ZERO)
    return views.narrow(x, axis, first, call.shape[axis], int(fixed(step, "a step")))


def _select(call: Call, x: Node, axis: int, position: Size) -> Node:
    return views.narrow(x, axis, _from_start(position, x.shape[axis]), 1)


def _split(call: Call, x: Node, lengths: Sequence[Size], axis: int) -> list[Node]:
    starts = [sum(lengths[:number], ZERO) for number in range(len(lengths))]
    return [views.narrow(x, axis, start, length) for start, length in zip(starts, lengths, strict=True)]


def _concat(call: Call, parts: Sequence[Node], axis: int) -> Node:
    axis %= len(call.shape)
    converted = [
        part if part.dtype == call.dtype else ops.pointwise(lambda x: cast(x, call.dtype), part, dtype=call.dtype)
        for part in parts
        if part.rank == len(call.shape)  # torch skips an empty vector among tensors of any rank
    ]
    return ops.concat([views.reshape(x, views.replace_axis(call.shape, axis, x.shape[axis])) for x in converted], axis)


def _repeat(call: Call, x: Node, *_: Any) -> Node:
    x = views.with_rank(x, len(call.shape))
    return views.view(x, call.shape, tuple(i % size for i, size in zip(coords(call.shape), x.shape, strict=True)))


def _pad(call: Call, x: Node, margins: Sequence[Size], fill: float) -> Node:
    pairs = [(index(before), index(after)) for before, after in zip(margins[::2], margins[1::2], strict=True)]
    return views.pad(x, [(ZERO, ZERO)] * (x.rank - len(pairs)) + pairs[::-1], fixed(fill, "a fill value"))


def _copy(call: Call, destination: Node, source: Node, *_: Any) -> Node:
    return views.broadcast(ops.pointwise(lambda x: cast(x, call.dtype), source, dtype=call.dtype), call.shape)


def _slice_scatter(
    call: Call, x: Node, part: Node, axis: int, start: Size | None, end: Size | None, step: Size
) -> Node:
    if fixed(step, "a step") != 1:
        raise UnsupportedError("assigning to a slice with a step")
    first = combine("min", combine("max", _from_start(start or 0, x.shape[axis]), ZERO), x.shape[axis])
    after = first + part.shape[axis]
    return _concat(
        call, [views.narrow(x, axis, 0, first), part, views.narrow(x, axis, after, x.shape[axis] - after)], axis
    )


def _select_scatter(call: Call, x: Node, part: Node, axis: int, position: Size) -> Node:
    row = views.reshape(part, views.replace_axis(x.shape, axis, index(1)))
    return _slice_scatter(call, x, row, axis, position, None, 1)


_RESHAPES = (
    *("view", "_unsafe_view", "reshape", "flatten.using_ints", "unflatten", "view_as", "reshape_as"),
    *("unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims"),
    *("clone", "contiguous", "alias", "detach", "lift_fresh_copy"),
)

TABLE: dict[str, Lowering] = {
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(("expand", "expand_as"), _expand),
    "permute": lambda call, x, order: views.permute(x, axes_of(x, order)),
    "transpose": lambda call, x, first, second: views.transpose(x, first, second) if x.rank else x,
    "t": lambda call, x: views.transpose(x) if x.rank == 2 else x,
    "flip": lambda call, x, axes: views.flip(x, axes_of(x, axes) if axes else []),
    "slice": _slice,
    "select": _select,
    "split_with_sizes": _split,
    "cat": _concat,
    "repeat": _repeat,
    "constant_pad_nd": _pad,
    "copy": _copy,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
}
