"""Pooling: sums and maxima of windows over a tensor's last axes."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from aitbuild.formats.dtypes import BOOL, INT64
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node, Slide
from aitbuild.ir.index import ZERO, Index, combine, const, is_nonnegative, product
from aitbuild.ir.scalar import Expr, apply, constant, from_index, where
from aitbuild.ir.shapes import Point, Shape, as_shape, coords, flatten

_MOST_UNROLLED = 49  # a window this small is one expression, which vectorises along the image and fuses


@dataclass(frozen=True)
class Span:
    """Each result's window along one axis, in terms of the result's coordinates."""

    start: Index
    step: int
    taps: Index
    end: Index  # taps from here on, and those before 0, are no part of the window


def sliding(x: Node, slides: Sequence[Slide], shape: Shape) -> list[Span]:
    axes = zip(slides, coords(shape)[-len(slides) :], x.shape[-len(slides) :], strict=True)
    return [Span(slide.place(i, 0), slide.dilation, _taps_in_reach(slide, size), size) for slide, i, size in axes]


def _taps_in_reach(slide: Slide, extent: Index) -> Index:
    """With `ceil_mode` a window may be far larger than the image, as some models' global pooling is."""
    return const(min(slide.size, max(extent.high + slide.padding - 1, 0) // slide.dilation + 1))


def adaptive(x: Node, rank: int, shape: Shape) -> list[Span]:
    """Windows that cover the last `rank` axes as evenly as they can."""
    spans = []
    for i, count, extent in zip(coords(shape)[-rank:], shape[-rank:], x.shape[-rank:], strict=True):
        if extent % count is ZERO:
            spans.append(Span(i * (extent // count), 1, extent // count, extent))
        else:
            spans.append(Span(i * extent // count, 1, extent // count + 2, (i * extent + extent + count - 1) // count))
    return spans


def pool(kind: str, x: Node, spans: Sequence[Span], shape: Shape) -> Node:
    """The sum or the max of each window."""
    fill = 0 if kind == "sum" else -math.inf if x.dtype.kind == "float" else x.dtype.limits[0]
    if product(shape) is ZERO:
        return ops.generate(shape, constant(0, x.dtype), x.dtype.arithmetic)
    taps = product(span.taps for span in spans)
    if not taps.is_const or int(taps) > _MOST_UNROLLED:
        values, inside, _ = _all_taps(x, spans, shape)
        masked = ops.pointwise(lambda value: where(inside, value, fill), values)
        return views.reshape(ops.reduce(kind, masked, range(x.rank, values.rank)), shape)
    points = itertools.product(*(range(int(span.taps)) for span in spans))
    unrolled = [_tap(x, spans, shape, as_shape(point)) for point in points]

    def combined(*values: Expr) -> Expr:
        terms = (where(inside, value, fill) for value, (_, inside, _) in zip(values, unrolled, strict=True))
        return functools.reduce(functools.partial(apply, "add" if kind == "sum" else "maximum"), terms)

    return ops.pointwise(combined, *(values for values, _, _ in unrolled))


def positions_of(maxima: Node, x: Node, spans: Sequence[Span]) -> Node:
    """Where in its image each maximum lies. As in torch, that is the first of equals, but the last NaN."""
    values, inside, place = _all_taps(x, spans, maxima.shape)
    position, nowhere = from_index(place), constant(INT64.limits[0], INT64)

    def merit(value: Expr, best: Expr) -> Expr:
        as_number = where(apply("equal", value, best), -position - 1, nowhere)
        return where(inside, where(apply("not_equal", value, value), position, as_number), nowhere)

    merits = ops.pointwise(merit, values, views.reshape(maxima, (*maxima.shape, *[1] * len(spans))))
    best = views.reshape(ops.reduce("max", merits, range(x.rank, values.rank)), maxima.shape)
    return ops.pointwise(lambda value: apply("maximum", value, apply("bit_not", value)), best)


def _all_taps(x: Node, spans: Sequence[Span], shape: Shape) -> tuple[Node, Expr, Index]:
    whole = (*shape, *(span.taps for span in spans))
    return _tap(x, spans, whole, coords(whole)[len(shape) :])


def clamped(places: Sequence[Index], ends: Sequence[Index], extents: Sequence[Index]) -> tuple[Point, Expr]:
    """The nearest point within the extents, so that a load needs no branch; and whether it is within the ends."""
    inside: Expr = constant(True, BOOL)
    for place, end in zip(places, ends, strict=True):
        for margin in (place, end - 1 - place):
            if not is_nonnegative(margin):
                inside = apply("bit_and", inside, apply("less_equal", 0, from_index(margin)))
    return tuple(combine("min", combine("max", x, ZERO), n - 1) for x, n in zip(places, extents, strict=True)), inside


def _tap(x: Node, spans: Sequence[Span], shape: Shape, tap: Point) -> tuple[Node, Expr, Index]:
    """A tap's element, whether it counts, and its offset in the image."""
    first = x.rank - len(spans)
    wanted = [span.start + number * span.step for span, number in zip(spans, tap, strict=True)]
    places, inside = clamped(wanted, [span.end for span in spans], x.shape[first:])
    return views.view(x, shape, (*coords(shape)[:first], *places)), inside, flatten(places, x.shape[first:])
