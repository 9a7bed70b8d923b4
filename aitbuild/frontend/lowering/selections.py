"""Operators whose results' sizes, or whose places, depend on the data.

These lowerings do not use `call.shape`. Each result has the right rank, and a size of its own making.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from aitbuild.formats.dtypes import BOOL, INT64
from aitbuild.frontend.lowering import indexing, scatters, searching
from aitbuild.frontend.lowering.call import Call, Lowering, Size, fixed
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import ops, views
from aitbuild.ir.counted import bound_of, counted, counts_in
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, ZERO, Index, combine, index, is_nonnegative, product
from aitbuild.ir.scalar import Expr, apply, cast, from_index, where
from aitbuild.ir.shapes import Shape, broadcast_shape, coords


@torch.library.custom_op("aitbuild::choose", mutates_args=())
def choose(condition: torch.Tensor, if_true: torch.Tensor, if_false: torch.Tensor) -> torch.Tensor:
    """One of two tensors, whose sizes may differ."""
    return (if_true if condition else if_false).clone(memory_format=torch.contiguous_format)


@choose.register_fake
def _(condition: torch.Tensor, if_true: torch.Tensor, if_false: torch.Tensor) -> torch.Tensor:
    sizes = zip(if_true.shape, if_false.shape, strict=True)
    unknown = torch.library.get_ctx().new_dynamic_size
    return if_true.new_empty([a if statically_known_true(a == b) else unknown() for a, b in sizes])


def common_bound(a: Node, b: Node) -> Shape:
    return tuple(combine("max", bound_of(m), bound_of(n)) for m, n in zip(a.shape, b.shape, strict=True))


def _choose(call: Call, condition: Node, a: Node, b: Node) -> Node:
    shape = tuple(m if m is n else bound for m, n, bound in zip(a.shape, b.shape, common_bound(a, b), strict=True))
    result = ops.pointwise(where, condition, views.padded_to(a, shape), views.padded_to(b, shape), dtype=a.dtype)
    for axis in (axis for axis in range(a.rank) if a.shape[axis] is not b.shape[axis]):
        sizes = (ops.generate((), from_index(x.shape[axis]), INT64) for x in (a, b))
        result = views.narrow(result, axis, 0, counted(ops.pointwise(where, condition, *sizes), shape[axis]))
    return result


def positions(call: Call, mask: Node) -> Node:
    """The offsets of the elements that are not zero, in order."""
    if (key := ("positions", mask)) not in call.memo:
        flags = ops.pointwise(lambda flag: cast(cast(flag, BOOL), INT64), views.reshape(mask, [mask.size]))
        # Each offset is written to the place of the next true element, and so a true one is the last written there.
        places = ops.pointwise(Expr.__sub__, ops.scan("sum", flags, 0), flags)
        table = ops.scatter("set", _counting(bound_of(mask.size) + 1), _counting(mask.size), [places], wraps=False)
        count = counted(views.reshape(ops.reduce("sum", flags, [0]), ()), mask.size)
        call.memo[key] = views.narrow(table, 0, 0, count)
    found: Node = call.memo[key]
    return found


def with_shape(call: Call, x: Node, shape: Shape) -> Node:
    """Where two sizes are spelt differently and depend on the data, the call fails unless they are equal."""
    for own, wanted in zip(x.shape, shape, strict=True):
        if own is not wanted and (counts_in(own) or counts_in(wanted)):
            message = "a size that depends on the data does not fit another"
            call.require_true(apply("equal", from_index(own), from_index(wanted)), message)
    return x if x.shape == shape else views.view(x, shape, coords(shape))


def involves_data(name: str, arguments: Sequence[Any]) -> bool:
    """Whether an index is a mask, or a size or a position depends on the data."""
    if name.startswith("select"):  # whose position may lie beyond such a size
        x = getattr(arguments[0], "real", arguments[0])
        arguments = [*arguments, *x.shape]
    masks = (x for value in arguments if isinstance(value, list) for x in value if x and indexing.is_mask(x))
    return any(masks) or any(isinstance(value, Index) and counts_in(value) for value in arguments)


def _counting(size: Index) -> Node:
    return ops.generate((size,), from_index(*coords((size,))), INT64)


def _coordinates(call: Call, mask: Node) -> list[Node]:
    def along(axis: int) -> Node:
        inner, size = (from_index(combine("max", x, ONE)) for x in (product(mask.shape[axis + 1 :]), mask.shape[axis]))
        return ops.pointwise(lambda offset: apply("remainder", apply("div_floor", offset, inner), size), offsets)

    offsets = positions(call, mask)
    return [offsets] if mask.rank == 1 else list(map(along, range(mask.rank)))


def _nonzero(call: Call, x: Node) -> Node:
    if not x.rank:
        return ops.generate((positions(call, x).size, ZERO), from_index(ZERO), INT64)
    return ops.concat([views.reshape(column, (column.size, 1)) for column in _coordinates(call, x)], 1)


def _nonzero_static(call: Call, x: Node, size: Size, fill: int) -> Node:
    found = _nonzero(call, x)
    return views.pad(found, [(ZERO, size - found.shape[0]), (ZERO, ZERO)], fill)


def _masked_select(call: Call, x: Node, mask: Node) -> Node:
    shape = broadcast_shape([x.shape, mask.shape])
    flat = views.reshape(views.broadcast(x, shape), [product(shape)])
    return ops.take_along(flat, positions(call, views.broadcast(mask, shape)), 0)


def _without_masks(call: Call, indices: Sequence[Node | None]) -> list[Node | None]:
    """A mask stands for the coordinates of its true elements."""
    if any(x is not None and indexing.is_mask(x) and not x.rank for x in indices):
        raise UnsupportedError("indexing with a mask that has no axes")
    listed = [y for x in indices for y in (_coordinates(call, x) if x and indexing.is_mask(x) else [x])]
    length = broadcast_shape([x.shape for x in listed if x])[-1]
    return [
        with_shape(call, x, (*x.shape[:-1], length)) if x and x.rank and x.shape[-1] is not ONE else x for x in listed
    ]


def _index(call: Call, x: Node, indices: Sequence[Node | None]) -> Node:
    return ops.gather(x, *indexing.indexed(x, _without_masks(call, indices)), wraps=True)


def _index_put(call: Call, x: Node, indices: Sequence[Node | None], values: Node, adds: bool) -> Node:
    if sum(index is not None for index in indices) > 1:
        indices = _without_masks(call, indices)
        shape = indexing.indexed(x, indices)[0]
        values = views.with_rank(values, len(shape))
        wanted = tuple(own if own is ONE else size for own, size in zip(values.shape, shape, strict=True))
        values = with_shape(call, values, wanted)
    return views.reshape(scatters.index_put(replace(call, shape=x.shape), x, indices, values, adds), x.shape)


def _runs(call: Call, x: Node) -> tuple[Node, Node, Node]:
    """Of equal neighbours in a vector: each run's value, each element's run, and each run's length."""
    before = views.narrow(views.pad(x, [(ONE, ZERO)]), 0, 0, x.size)
    is_first = apply("equal", from_index(*coords(x.shape)), 0)
    begins = ops.pointwise(lambda a, b: apply("bit_or", is_first, apply("not_equal", a, b)), x, before)
    starts = positions(call, begins)
    is_last = apply("equal", from_index(coords(starts.shape)[0] + 1), from_index(starts.size))
    following = views.narrow(views.pad(starts, [(ZERO, ONE)]), 0, 1, starts.size)
    lengths = ops.pointwise(lambda start, end: where(is_last, from_index(x.size), end) - start, starts, following)
    numbers = ops.pointwise(lambda count: count - 1, ops.scan("sum", ops.copy(begins, INT64), 0))
    return ops.take_along(x, starts, 0), numbers, lengths


def _as_asked(x: Node, runs: Sequence[Node], gives_inverse: bool, gives_counts: bool) -> list[Node]:
    nothing = _counting(ZERO)
    return [
        runs[0],
        views.reshape(runs[1], x.shape) if gives_inverse else nothing,
        runs[2] if gives_counts else nothing,
    ]


def _unique(call: Call, x: Node, _is_sorted: bool, gives_inverse: bool, gives_counts: bool = False) -> list[Node]:
    flat = views.reshape(x, [x.size])
    order = ops.sorted_positions(flat, 0, False, x.size)
    values, numbers, counts = _runs(call, ops.take_along(flat, order, 0))
    inverse = ops.scatter("set", _counting(x.size), numbers, [order], wraps=False)
    return _as_asked(x, (values, inverse, counts), gives_inverse, gives_counts)


def _unique_consecutive(call: Call, x: Node, gives_inverse: bool, gives_counts: bool, dim: int | None) -> list[Node]:
    if dim is not None and x.rank > 1:
        raise UnsupportedError("unique along an axis")
    gives_all = dim is not None
    return _as_asked(x, _runs(call, views.reshape(x, [x.size])), gives_inverse or gives_all, gives_counts or gives_all)


def _repeat_interleave(call: Call, repeats: Node, size: Size | None) -> Node:
    if size is None:
        raise UnsupportedError("repeats from a tensor, which give no bound; pass output_size")
    counts = ops.stored_as(views.reshape(repeats, [repeats.size]), INT64)
    call.require(ops.pointwise(lambda count: apply("less_equal", 0, count), counts), "a repeat is negative")
    is_whole = ops.pointwise(lambda x: apply("equal", x, from_index(index(size))), ops.reduce("sum", counts, [0]))
    call.require(is_whole, "the repeats do not add up to output_size")
    search = Call((index(size),), INT64)
    return searching.search(search, ops.scan("sum", counts, 0), _counting(index(size)), False, right=True)


def _named(size: Index, bound: Index) -> Index:
    """As one atom, whose bound is tighter than any that its terms give."""
    return counted(ops.generate((), from_index(size), INT64), bound) if counts_in(size) else size


def _span(extent: Index, start: Size | None, end: Size | None, step: Size) -> tuple[Index, Index, int]:
    """The first position, the count and the stride of a slice."""

    def clamped(position: Index) -> Index:
        wrapped = position + extent * combine("min", combine("max", -position, ZERO), ONE)
        return _named(combine("min", combine("max", wrapped, ZERO), extent), extent)

    stride, is_open = int(fixed(step, "a step")), end is None or index(end).low >= extent.high
    first, last = clamped(index(start or 0)), extent if is_open else clamped(index(end or 0))
    longest, gap = bound_of(extent), index(end or 0) - (start or 0)
    if not is_open and not counts_in(gap) and is_nonnegative(gap):
        longest = combine("min", longest, gap)
    length = (combine("max", last - first, ZERO) + stride - 1) // stride
    return first, _named(length, (longest + stride - 1) // stride), stride


def _slice(call: Call, x: Node, axis: int, start: Size | None, end: Size | None, step: Size) -> Node:
    return views.narrow(x, axis, *_span(x.shape[axis], start, end, step))


def _scattered(call: Call, x: Node, part: Node, axis: int, place: Index, wraps: bool) -> Node:
    places = ops.generate(part.shape, from_index(place), INT64)
    return ops.scatter("set", x, call.converted(part), [places if i == axis else i for i in range(x.rank)], wraps)


def _slice_scatter(call: Call, x: Node, part: Node, axis: int, *how: Any) -> Node:
    first, length, stride = _span(x.shape[axis], *how)
    with_shape(call, part, views.replace_axis(part.shape, axis, length))
    return _scattered(call, x, part, axis % x.rank, coords(part.shape)[axis] * stride + first, wraps=False)


def _select(call: Call, x: Node, axis: int, position: Size) -> Node:
    axis %= x.rank
    place = ops.generate((), from_index(index(position)), INT64)
    axes = [*range(axis), place, *range(axis, x.rank - 1)]
    return ops.gather(x, x.shape[:axis] + x.shape[axis + 1 :], axes, wraps=True)


def _select_scatter(call: Call, x: Node, part: Node, axis: int, position: Size) -> Node:
    row = views.reshape(part, views.replace_axis(x.shape, axis, ONE))
    return _scattered(call, x, row, axis % x.rank, index(position), wraps=True)


# These take the place of the usual lowering where a mask is an index, or a size or a position depends on the data.
WITH_DATA: dict[str, Lowering] = {
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    "index_put": _index_put,
    "slice": _slice,
    "slice_scatter": _slice_scatter,
    "select": _select,
    "select_scatter": _select_scatter,
}
TABLE: dict[str, Lowering] = {
    "nonzero": _nonzero,
    "nonzero_static": _nonzero_static,
    "masked_select": _masked_select,
    "_unique2": _unique,
    "_unique": lambda *args: _unique(*args)[:2],
    "unique_consecutive": _unique_consecutive,
    "repeat_interleave.Tensor": _repeat_interleave,
}
ALIASES: dict[str, Lowering] = {"aitbuild::choose": _choose}
WITH_OWN_SIZES = (*WITH_DATA.values(), *TABLE.values(), _choose)
