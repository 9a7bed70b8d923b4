"""Convolution, pooling and edge padding, over one to three trailing axes."""

import math
from collections.abc import Sequence
from functools import partial

from aitbuild.frontend.lowering.call import Call, Lowering, fixed
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import composites, ops, views, windows
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, ZERO, Index, combine, index, product
from aitbuild.ir.scalar import cast, constant, from_index
from aitbuild.ir.shapes import coords
from aitbuild.ir.windows import Slide

Sizes = Sequence[int | Index]


def _slides(rank: int, *settings: Sizes, is_transposed: bool = False) -> list[Slide]:
    """From the size, stride, padding and dilation, where one number may stand for every axis."""
    numbers = [[int(fixed(value, "a window")) for value in setting] * (rank // len(setting)) for setting in settings]
    return [
        Slide(size, stride, padding, dilation, is_transposed)
        for size, stride, padding, dilation in zip(*numbers, strict=True)
    ]


def _convolution(
    call: Call,
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Node:
    rank = weight.rank - 2
    slides = _slides(rank, weight.shape[2:], stride, padding, dilation, is_transposed=transposed)
    grouped = views.reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    grouped = views.transpose(grouped, 1, 2) if transposed else grouped
    result = windows.convolution(views.with_rank(x, weight.rank), grouped, slides, call.shape[-rank:])
    if bias is None:
        return result
    return call.map(lambda value, shift: value + shift, result, views.reshape(bias, (bias.size, *[1] * rank)))


def _plain_convolution(
    call: Call, x: Node, weight: Node, bias: Node | None, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Node:
    return _convolution(call, x, weight, bias, stride, padding, dilation, False, (), groups)


def _max_pool(
    rank: int, call: Call, x: Node, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, _: bool
) -> Node:
    lowest = -math.inf if x.dtype.kind == "float" else x.dtype.limits[0]
    return windows.pool("max", x, _slides(rank, size, stride or size, padding, dilation), call.shape, lowest)


def _average_pool(
    rank: int,
    call: Call,
    x: Node,
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Node:
    slides = _slides(rank, size, stride or size, padding, [1])

    def covered(slide: Slide, position: Index, extent: Index) -> Index:
        start, margin = position * slide.stride - slide.padding, slide.padding * counts_padding
        return combine("min", start + slide.size, extent + margin) - combine("max", start, index(-margin))

    count = index(divisor) if divisor else product(map(covered, slides, coords(call.shape)[-rank:], x.shape[-rank:]))
    return _divided(windows.pool("sum", x, slides, call.shape, 0), count)


def _adaptive_average_pool(call: Call, x: Node, sizes: Sizes) -> Node:
    """A mean over a box is a mean along each of its axes in turn."""
    if all(size is ONE for size in call.shape[-len(sizes) :]):
        return composites.mean(x, range(x.rank - len(sizes), x.rank))
    for axis in range(x.rank - len(sizes), x.rank):
        extent, count = x.shape[axis], call.shape[axis]
        if count.low < 1:
            raise UnsupportedError("a result that may be empty")
        shape = (*views.replace_axis(x.shape, axis, count), extent // count + 2)
        *point, tap = coords(shape)
        start, end = point[axis] * extent // count, (point[axis] * extent + extent + count - 1) // count
        source = views.replace_axis(tuple(point), axis, start + tap)
        boxes = views.view(x, shape, source, None, (end - 1 - start - tap,), constant(0, x.dtype))
        x = _divided(views.reshape(ops.reduce("sum", boxes, [x.rank]), shape[:-1]), end - start)
    return x


def _divided(sums: Node, count: Index) -> Node:
    return ops.pointwise(lambda value: value / cast(from_index(count), value.dtype), sums)


def _pad_from_edges(reflects: bool, call: Call, x: Node, margins: Sizes) -> Node:
    source = list(coords(call.shape))
    for axis, before in zip(reversed(range(x.rank)), margins[::2], strict=False):
        place, last = source[axis] - before, x.shape[axis] - 1
        place = combine("max", place, -place if reflects else ZERO)
        source[axis] = combine("min", place, last * 2 - place if reflects else last)
    return views.view(x, call.shape, tuple(source))


TABLE: dict[str, Lowering] = {"convolution": _convolution}
for _rank in (1, 2, 3):
    TABLE |= {
        f"conv{_rank}d": _plain_convolution,
        f"max_pool{_rank}d": partial(_max_pool, _rank),
        f"avg_pool{_rank}d": partial(_average_pool, _rank),
        f"adaptive_avg_pool{_rank}d": _adaptive_average_pool,
        f"reflection_pad{_rank}d": partial(_pad_from_edges, True),
        f"replication_pad{_rank}d": partial(_pad_from_edges, False),
    }
