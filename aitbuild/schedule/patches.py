"""Where a convolution's kernel finds its operand in the image."""

import functools
import itertools

from aitbuild.formats.dtypes import INT32
from aitbuild.ir.access import Rows, as_dense
from aitbuild.ir.graph import Convolution, Node, Slide
from aitbuild.ir.index import ONE, ZERO, Coord, Index, is_multiple, is_nonnegative, product
from aitbuild.ir.scalar import Expr, apply, cast, constant, from_index, where
from aitbuild.ir.shapes import as_shape, flatten, unflatten
from aitbuild.passes.layout import checks_taps
from aitbuild.schedule.specs import Domain, Patches, WindowAxis


def patches_of(op: Convolution, image: Node, domain: Domain) -> tuple[Rows, Patches]:
    source = as_dense(image)
    assert source is not None, "the layout pass copies an image that is not dense"
    batch, *extents, _, channels = image.shape
    window = as_shape(slide.size for slide in op.slides)
    taps = Coord(product(window), "tap")
    sample, *pixel = unflatten(domain.row.as_index, (batch, *op.space))
    tap = unflatten(taps.as_index, window)
    corner = flatten((sample, *map(Slide.place, op.slides, pixel, itertools.repeat(0)), ZERO, ZERO), image.shape)
    reach = flatten(
        (ZERO, *(i * slide.dilation for i, slide in zip(tap, op.slides, strict=True)), ZERO, ZERO), image.shape
    )

    outside: list[Expr] = []
    bits: list[Expr] = []
    first = 0
    for slide, position, number, extent in zip(op.slides, pixel, tap, extents, strict=True) if checks_taps(op) else ():
        places = (slide.place(position, i) for i in range(slide.size))
        margins = [(first + i, margin) for i, place in enumerate(places) for margin in (place, extent - 1 - place)]
        misses = [_bit_if_negative(bit, margin) for bit, margin in margins if not is_nonnegative(margin)]
        outside += misses
        if misses:
            bits.append(apply("left_shift", 1, cast(from_index(number + first), INT32)))
        first += slide.size
    rows = Rows(source, domain.batch.as_index * channels, channels)
    return rows, Patches(int(channels), taps, corner, _union(outside), reach, _union(bits), _axes_for_tma(op, image))


def window_axes(op: Convolution, image: Node) -> tuple[WindowAxis, ...]:
    return tuple(map(WindowAxis, op.slides, image.shape[1:], op.space))


def _axes_for_tma(op: Convolution, image: Node) -> tuple[WindowAxis, ...]:
    """The limits are those of cuTensorMapEncodeIm2col, and a step of the main loop lies within one tap."""

    def fits(axis: WindowAxis) -> bool:
        slide, overhang = axis.slide, axis.slide.place(axis.results - 1, 0) + 1 - axis.extent
        is_small = slide.stride <= 8 and max(abs(slide.padding), (slide.size - 1) * slide.dilation) < 128
        return is_small and all(map(is_nonnegative, (127 - overhang, 127 + overhang, axis.extent - 1)))

    axes = (WindowAxis(Slide(1, 1, 0, 1), ONE, ONE), *window_axes(op, image))
    is_plain = len(axes) <= 3 and is_multiple(image.shape[-1], 64) and image.size.high < 2**36
    return axes[-2:] if is_plain and all(map(fits, axes)) else ()


def _bit_if_negative(bit: int, value: Index) -> Expr:
    return where(apply("less", from_index(value), 0), constant(1 << bit, INT32), 0)


def _union(bits: list[Expr]) -> Expr:
    return functools.reduce(functools.partial(apply, "bit_or"), bits) if bits else constant(0, INT32)
