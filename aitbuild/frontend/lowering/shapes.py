"""Operators that only rearrange. Each is logical: the strides that tracing saw play no part."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from aitbuild.formats.dtypes import BOOL, BY_NAME, INT64, DType
from aitbuild.frontend.lowering.call import Call, Lowering, Size, axes_of, fixed
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ZERO, Index, combine, index, is_nonnegative, is_within, product, total
from aitbuild.ir.scalar import Bits, Expr, apply, cast, from_index
from aitbuild.ir.shapes import Point, Shape, coords

_INTEGERS = {size: BY_NAME[f"int{8 * size}"] for size in (1, 2, 4, 8)}


def _reshape(call: Call, x: Node, *_: Any) -> Node:
    return views.reshape(x, call.shape)


def reinterpreted(x: Node, shape: Shape, dtype: DType) -> Node:
    """The same bytes as another type, with each element's least significant first."""
    source, target = _INTEGERS[x.dtype.size], _INTEGERS[dtype.size]
    bits = ops.pointwise(lambda v: cast(v if x.dtype == BOOL else Bits(source, x.dtype, source, v), INT64), x)
    if target.size > source.size:
        parts = views.reshape(bits, (*shape, target.size // source.size))
        mask, shift = 256**source.size - 1, from_index(coords(parts.shape)[-1] * (8 * source.size))
        placed = ops.pointwise(lambda part: apply("left_shift", apply("bit_and", part, mask), shift), parts)
        bits = ops.reduce("sum", placed, [len(shape)])
    elif target.size < source.size:
        copies = views.broadcast(views.reshape(bits, (*x.shape, 1)), (*x.shape, index(source.size // target.size)))
        shift = from_index(coords(copies.shape)[-1] * (8 * target.size))
        bits = ops.pointwise(lambda whole: apply("right_shift", whole, shift), copies)

    def converted(value: Expr) -> Expr:
        value = cast(value, target)
        return cast(value, BOOL) if dtype == BOOL else Bits(dtype.arithmetic, target, dtype, value)

    return views.reshape(ops.pointwise(converted, bits, dtype=dtype), shape)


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
    # Torch skips an empty vector among tensors of any rank.
    converted = [call.converted(part) for part in parts if part.rank == len(call.shape)]
    return ops.concat([views.reshape(x, views.replace_axis(call.shape, axis, x.shape[axis])) for x in converted], axis)


def _repeat(call: Call, x: Node, *_: Any) -> Node:
    x = views.with_rank(x, len(call.shape))
    return views.view(x, call.shape, tuple(i % size for i, size in zip(coords(call.shape), x.shape, strict=True)))


def _pad(call: Call, x: Node, margins: Sequence[Size], fill: float) -> Node:
    pairs = [(index(before), index(after)) for before, after in zip(margins[::2], margins[1::2], strict=True)]
    return views.pad(x, [(ZERO, ZERO)] * (x.rank - len(pairs)) + pairs[::-1], fixed(fill, "a fill value"))


def _copy(call: Call, destination: Node, source: Node, *_: Any) -> Node:
    return call.full(call.shape, views.reshape(source, source.shape[max(source.rank - len(call.shape), 0) :]))


def _slice_scatter(
    call: Call, x: Node, part: Node, axis: int, start: Size | None, end: Size | None, step: Size
) -> Node:
    first = combine("min", combine("max", _from_start(start or 0, x.shape[axis]), ZERO), x.shape[axis])
    if (stride := int(fixed(step, "a step"))) != 1:
        places = ops.generate(part.shape, from_index(coords(part.shape)[axis] * stride + first), INT64)
        axes = [places if i == axis % x.rank else i for i in range(x.rank)]
        return ops.scatter("set", x, call.converted(part), axes, wraps=False)
    after = first + part.shape[axis]
    return _concat(
        call, [views.narrow(x, axis, 0, first), part, views.narrow(x, axis, after, x.shape[axis] - after)], axis
    )


def _select_scatter(call: Call, x: Node, part: Node, axis: int, position: Size) -> Node:
    row = views.reshape(part, views.replace_axis(x.shape, axis, index(1)))
    return _slice_scatter(call, x, row, axis, position, None, 1)


def _diagonal_point(shape: Shape, offset: int, first: int, second: int) -> Point:
    """Where the general point of a diagonal, of `shape`, lies in its tensor."""
    *others, along = coords(shape)
    rank, rest = len(shape) + 1, iter(others)
    moved = {first % rank: along + max(-offset, 0), second % rank: along + max(offset, 0)}
    return tuple(moved[axis] if axis in moved else next(rest) for axis in range(rank))


def _diagonal_scatter(call: Call, x: Node, part: Node, *where: int) -> Node:
    places = [ops.generate(part.shape, from_index(i), INT64) for i in _diagonal_point(part.shape, *where)]
    return ops.scatter("set", x, call.converted(part), places, wraps=False)


def _unfold(call: Call, x: Node, axis: int, size: Size, step: Size) -> Node:
    if not x.rank:
        return views.narrow(views.with_rank(x, 1), 0, 0, size)
    *point, tap = coords(call.shape)
    return views.view(x, call.shape, views.replace_axis(tuple(point), axis, point[axis] * step + tap))


def _strided_places(call: Call, shape: Shape, strides: Sequence[Size], start: Size | None) -> tuple[Node, Index]:
    assert call.storage is not None
    storage, own_start = call.storage()
    offset = total(map(Index.__mul__, coords(shape), strides)) + (own_start if start is None else start)
    if product(shape) is not ZERO and not is_within(offset, storage.size):
        raise UnsupportedError("strides that may reach outside the tensor")
    return storage, offset


def _as_strided(call: Call, x: Node, sizes: Sequence[Size], strides: Sequence[Size], start: Size | None) -> Node:
    storage, offset = _strided_places(call, call.shape, strides, start)
    return views.view(storage, call.shape, (offset,))


def _as_strided_scatter(
    call: Call, x: Node, part: Node, sizes: Sequence[Size], strides: Sequence[Size], start: Size | None
) -> Node:
    storage, offset = _strided_places(call, part.shape, strides, start)
    flat = views.reshape(x, [x.size])
    if (storage.op, storage.args) != (flat.op, flat.args):
        raise UnsupportedError("writing through strides to a tensor that is not contiguous")
    return ops.scatter("set", flat, part, [ops.generate(part.shape, from_index(offset), INT64)], wraps=False)


def _differences(call: Call, x: Node, order: int, axis: int, before: Node | None, after: Node | None) -> Node:
    """transformers' masks use it, and decomposing it would trace a whole decoder again."""
    axis %= x.rank
    if not order:
        return x
    x = _concat(call, [part for part in (before, x, after) if part is not None], axis)
    for _ in range(order):
        length = combine("max", x.shape[axis] - 1, ZERO)
        later, earlier = views.narrow(x, axis, 1, length), views.narrow(x, axis, 0, length)
        x = call.map(operator.xor if call.dtype == BOOL else operator.sub, later, earlier)
    return x


def _resize(call: Call, x: Node, *_: Any) -> Node:
    return views.pad(views.reshape(x, [x.size]), [(ZERO, product(call.shape) - x.size)])


def _pad_from_edges(reflects: bool, call: Call, x: Node, margins: Sequence[Size]) -> Node:
    source = list(coords(call.shape))
    for axis, before in zip(reversed(range(x.rank)), margins[::2], strict=False):
        place, last = source[axis] - before, x.shape[axis] - 1
        place = combine("max", place, -place if reflects else ZERO)
        source[axis] = combine("min", place, last * 2 - place if reflects else last)
    return views.view(x, call.shape, tuple(source))


_RESHAPES = (
    *("view", "_unsafe_view", "reshape", "flatten.using_ints", "unflatten", "view_as", "reshape_as"),
    *("unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims"),
    *("clone", "contiguous", "alias", "detach", "lift_fresh_copy"),
    *("real", "_conj", "conj_physical", "_conj_physical"),  # of a real tensor
)

TABLE: dict[str, Lowering] = {
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys(("expand", "expand_as"), _expand),
    "view.dtype": lambda call, x, _: reinterpreted(x, call.shape, call.dtype),
    "permute": lambda call, x, order: views.permute(x, axes_of(x, order)),
    "transpose": lambda call, x, first, second: views.transpose(x, first, second) if x.rank else x,
    "t": lambda call, x: views.transpose(x) if x.rank == 2 else x,
    "flip": lambda call, x, axes: views.flip(x, axes_of(x, axes) if axes else []),
    "slice": _slice,
    "select": _select,
    "split_with_sizes": _split,
    "unbind": lambda call, x, axis: [_select(call, x, axis, i) for i in range(int(fixed(x.shape[axis], "a count")))],
    "narrow": lambda call, x, axis, start, length: views.narrow(x, axis, _from_start(start, x.shape[axis]), length),
    "cat": _concat,
    "diff": _differences,
    "repeat": _repeat,
    "constant_pad_nd": _pad,
    "copy": _copy,
    "slice_scatter": _slice_scatter,
    "select_scatter": _select_scatter,
    "diagonal": lambda call, x, *where: views.view(x, call.shape, _diagonal_point(call.shape, *where)),
    "diagonal_scatter": _diagonal_scatter,
    "unfold": _unfold,
    "as_strided": _as_strided,
    "as_strided_scatter": _as_strided_scatter,
    **dict.fromkeys(("resize", "resize_as"), _resize),
    **{f"reflection_pad{rank}d": partial(_pad_from_edges, True) for rank in (1, 2, 3)},
    **{f"replication_pad{rank}d": partial(_pad_from_edges, False) for rank in (1, 2, 3)},
}
