"""Sliding windows, and convolution and pooling defined by them. Tensors are [batch, channels, *space]."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, Index, const, product
from aitbuild.ir.scalar import Expr, Number, apply, constant
from aitbuild.ir.shapes import Point, Shape, as_shape, coords

_MOST_UNROLLED = 49  # a window this small is one expression, which vectorises along the image and fuses


@dataclass(frozen=True)
class Slide:
    """How a window moves along one axis."""

    size: int
    stride: int
    padding: int
    dilation: int
    is_transposed: bool

    def source(self, position: Index, tap: Index, extent: Index) -> tuple[Index, tuple[Index, ...]]:
        """Where a tap reads, and the conditions under which that is an element."""
        if not self.is_transposed:
            place = position * self.stride + tap * self.dilation - self.padding
            return place, (place, extent - 1 - place)
        spread = position + self.padding - tap * self.dilation
        return spread // self.stride, (spread, extent - 1 - spread // self.stride, -(spread % self.stride))


def windows(x: Node, slides: Sequence[Slide], shape: Shape, fill: Number) -> Node:
    """For a result of `shape`, a view of [*shape, *window]."""
    whole = shape + as_shape(slide.size for slide in slides)
    return _tap(x, slides, whole, coords(whole)[len(shape) :], fill)


def pool(kind: str, x: Node, slides: Sequence[Slide], shape: Shape, fill: Number) -> Node:
    """The sum or the max of each window."""
    if (taps := _unrolled(slides)) is None:
        return views.reshape(
            ops.reduce(kind, windows(x, slides, shape, fill), range(x.rank, x.rank + len(slides))), shape
        )
    combine: Callable[[Expr, Expr], Expr] = functools.partial(apply, "add" if kind == "sum" else "maximum")
    return ops.pointwise(
        lambda *values: functools.reduce(combine, values), *(_tap(x, slides, shape, at, fill) for at in taps)
    )


def convolution(x: Node, weight: Node, slides: Sequence[Slide], space: Shape) -> Node:
    """`weight` is [groups, outputs, inputs, *window], with the channels of one group."""
    groups, outputs, inputs, *window = weight.shape
    batch, rank = x.shape[0], len(slides)
    shape = (batch, x.shape[1], *space)
    if inputs is ONE and outputs is ONE and (taps := _unrolled(slides)) is not None:
        return _depthwise(x, weight, slides, shape, taps)
    patches = views.reshape(windows(x, slides, shape, 0), (batch, groups, inputs, *space, *window))
    patches = views.permute(patches, [1, 0, *range(3, 3 + rank), 2, *range(3 + rank, 3 + 2 * rank)])
    depth = inputs * product(window)
    rows = views.reshape(patches, (groups, batch * product(space), depth))
    sums = ops.matmul(rows, views.transpose(views.reshape(weight, (groups, outputs, depth))))
    by_channel = views.permute(
        views.reshape(sums, (groups, batch, *space, outputs)), [1, 0, 2 + rank, *range(2, 2 + rank)]
    )
    return views.reshape(by_channel, (batch, groups * outputs, *space))


def _depthwise(x: Node, weight: Node, slides: Sequence[Slide], shape: Shape, taps: list[Point]) -> Node:
    def factor(tap: Point) -> Node:
        return views.view(weight, shape, (coords(shape)[1], const(0), const(0), *tap))

    def total(*values: Expr) -> Expr:
        return functools.reduce(Expr.__add__, map(Expr.__mul__, values[::2], values[1::2]))

    return ops.pointwise(total, *(part for tap in taps for part in (_tap(x, slides, shape, tap, 0), factor(tap))))


def _unrolled(slides: Sequence[Slide]) -> list[Point] | None:
    taps = list(itertools.islice(itertools.product(*(range(slide.size) for slide in slides)), _MOST_UNROLLED + 1))
    return list(map(as_shape, taps)) if len(taps) <= _MOST_UNROLLED else None


def _tap(x: Node, slides: Sequence[Slide], shape: Shape, tap: Point, fill: Number) -> Node:
    first, point = x.rank - len(slides), coords(shape)
    found = [
        slide.source(point[axis], at, x.shape[axis])
        for axis, (slide, at) in enumerate(zip(slides, tap, strict=True), first)
    ]
    mask = tuple(condition for _, conditions in found for condition in conditions)
    return views.view(x, shape, (*point[:first], *(place for place, _ in found)), None, mask, constant(fill, x.dtype))
