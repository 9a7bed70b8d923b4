"""Pooling over one to three trailing axes."""

from functools import partial

from aitbuild.frontend.lowering.call import Call, Lowering
from aitbuild.frontend.lowering.convolution import Sizes, slides_of
from aitbuild.ir import composites, ops, windows
from aitbuild.ir.graph import Node, Slide
from aitbuild.ir.index import ONE, Index, combine, index, product
from aitbuild.ir.scalar import cast, from_index
from aitbuild.ir.shapes import coords


def _maxima(call: Call, x: Node, spans: list[windows.Span]) -> list[Node]:
    maxima = windows.pool("max", x, spans, call.shape)
    return [maxima, windows.positions_of(maxima, x, spans)]


def _max_pool(
    rank: int, call: Call, x: Node, size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, _: bool
) -> list[Node]:
    return _maxima(call, x, windows.sliding(x, slides_of(rank, size, stride or size, padding, dilation), call.shape))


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
    slides = slides_of(rank, size, stride or size, padding, [1])

    def covered(slide: Slide, position: Index, extent: Index) -> Index:
        start, margin = slide.place(position, 0), slide.padding * counts_padding
        return combine("min", start + slide.size, extent + margin) - combine("max", start, index(-margin))

    count = index(divisor) if divisor else product(map(covered, slides, coords(call.shape)[-rank:], x.shape[-rank:]))
    return _divided(windows.pool("sum", x, windows.sliding(x, slides, call.shape), call.shape), count)


def _adaptive_average_pool(rank: int, call: Call, x: Node, _: Sizes) -> Node:
    if all(size is ONE for size in call.shape[-rank:]):
        return composites.mean(x, range(x.rank - rank, x.rank))
    spans = windows.adaptive(x, rank, call.shape)
    count = product(combine("min", span.end - span.start, span.taps) for span in spans)
    return _divided(windows.pool("sum", x, spans, call.shape), count)


def _adaptive_max_pool(rank: int, call: Call, x: Node, _: Sizes) -> list[Node]:
    return _maxima(call, x, windows.adaptive(x, rank, call.shape))


def _divided(sums: Node, count: Index) -> Node:
    return ops.pointwise(lambda value: value / cast(from_index(count), value.dtype), sums)


_BY_RANK: dict[str, Lowering] = {
    "max_pool{}d": _max_pool,
    "max_pool{}d_with_indices": _max_pool,
    "avg_pool{}d": _average_pool,
    "adaptive_avg_pool{}d": _adaptive_average_pool,
    "_adaptive_avg_pool{}d": _adaptive_average_pool,
    "adaptive_max_pool{}d": _adaptive_max_pool,
}
TABLE: dict[str, Lowering] = {
    name.format(rank): partial(lowering, rank) for name, lowering in _BY_RANK.items() for rank in (1, 2, 3)
}
