"""How the kernels of convolutions read an image, and the layout that they need for that."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

from aitbuild.codegen.renderer import Scope, Symbols
from aitbuild.formats.dtypes import INT32, DType
from aitbuild.ir import ops, views
from aitbuild.ir.access import Rows, as_dense
from aitbuild.ir.convolution import convolution_by_patches
from aitbuild.ir.graph import Convolution, Node, Slide
from aitbuild.ir.index import ONE, ZERO, Coord, Index, combine, const, is_multiple, is_nonnegative, product, round_up
from aitbuild.ir.scalar import Expr, apply, cast, constant, from_index, where
from aitbuild.ir.shapes import as_shape, flatten, unflatten
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.spec import Domain
from aitbuild.kernels.common.tiled import suits_main_loop

_MOST_CHECKED_TAPS = 30  # along all axes together: static/kernels/patches.h has one bit for each


@dataclass(frozen=True)
class WindowAxis:
    slide: Slide
    extent: Index  # of the image
    results: Index


@dataclass(frozen=True)
class Patches:
    """A convolution's rows, read from the image. Each is `taps` runs of `channels`: see static/kernels/patches.h."""

    channels: int
    taps: Coord
    corner: Index  # of a row's window
    outside: Expr  # for a row: a bit for each tap along each axis that misses the image
    reach: Index  # from the corner to a tap
    bits: Expr  # for a tap: its bit along each axis
    axes_for_tma: tuple[WindowAxis, ...]  # down and across, if sm_90's copy engine can read the patches

    def as_text(self, symbols: Symbols) -> dict[str, Any]:
        def pair(offset: Index, bits: Expr) -> str:
            scope = Scope(symbols)
            result = f"return {{{scope.index(offset)}, uint32_t({scope.value(bits)})}};"
            return "\n".join([*scope.lines, result])

        return {
            "channels": self.channels,
            "taps": int(self.taps.extent),
            "corner": pair(self.corner, self.outside),
            "tap": pair(self.reach, self.bits),
        }


def convolution_of(anchor: Node) -> Convolution:
    assert isinstance(anchor.op, Convolution)
    return anchor.op


def legal_convolution(anchor: Node, stored_as: DType, machine: Capabilities) -> Node:
    """The anchor, or its definition if no kernel can read its patches."""
    has_kernel = suits_main_loop(anchor) and anchor.operand("image").shape[-1].is_const
    is_too_deep = anchor.operand("weights").shape[-2].high > machine.unit(stored_as).deepest
    return anchor if has_kernel and not is_too_deep else convolution_by_patches(anchor)


def lay_out_convolution(anchor: Node, machine: Capabilities) -> Node:
    """With a dense image. Its edges are padded if the kernel cannot check them, and its channels to an aligned run."""
    op, image, weights = convolution_of(anchor), anchor.operand("image"), anchor.operand("weights")
    unit = machine.unit(anchor.dtype)
    dtype = unit.activations or anchor.dtype
    margins = [(ZERO, ZERO)] * image.rank
    if not _checks_taps(op):
        for axis, (slide, size) in enumerate(zip(op.slides, op.space, strict=True), 1):
            beyond = slide.place(size - 1, slide.size - 1) + 1 - image.shape[axis]
            margins[axis] = const(slide.padding), combine("max", beyond, ZERO)
        op = Convolution(tuple(Slide(x.size, x.stride, 0, x.dilation) for x in op.slides), op.space, op.is_depthwise)
    if op.is_depthwise:
        weights = ops.copy(weights, dtype)
    else:
        (groups, depth, outputs), channels = weights.shape, image.shape[-1]
        margins[-1] = ZERO, round_up(channels, unit.row_alignment) - channels
        by_tap = views.reshape(views.transpose(weights), (groups, outputs, depth // channels, channels))
        by_tap = views.pad(by_tap, [(ZERO, ZERO)] * 3 + margins[-1:])
        weights = views.reshape(by_tap, (groups, outputs, by_tap.shape[2] * by_tap.shape[3]))
        weights = unit.pack(views.transpose(weights), anchor.dtype)
    image = views.pad(image, margins)
    if image.dtype.name != dtype.name or as_dense(image) is None:
        image = ops.copy(image, dtype)
    return Node(op, (image, weights), anchor.shape, anchor.dtype)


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
    for slide, position, number, extent in zip(op.slides, pixel, tap, extents, strict=True) if _checks_taps(op) else ():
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


def _checks_taps(op: Convolution) -> bool:
    """Whether the kernel checks its taps against the image's edges, which are otherwise padded."""
    return sum(slide.size for slide in op.slides) <= _MOST_CHECKED_TAPS


def _axes_for_tma(op: Convolution, image: Node) -> tuple[WindowAxis, ...]:
    """The limits are those of cuTensorMapEncodeIm2col, and a step of the main loop lies within one tap."""

    def fits(axis: WindowAxis) -> bool:
        slide, overhang = axis.slide, axis.slide.place(axis.results - 1, 0) + 1 - axis.extent
        is_small = slide.stride <= 8 and max(abs(slide.padding), (slide.size - 1) * slide.dilation) < 128
        return is_small and all(map(is_nonnegative, (127 - overhang, 127 + overhang, axis.extent - 1)))

    axes = (WindowAxis(Slide(1, 1, 0, 1), ONE, ONE), *window_axes(op, image))
    is_plain = len(axes) <= 3 and is_multiple(image.shape[-1] * image.dtype.size, 128) and image.size.high < 2**36
    return axes[-2:] if is_plain and all(map(fits, axes)) else ()


def _bit_if_negative(bit: int, value: Index) -> Expr:
    return where(apply("less", from_index(value), 0), constant(1 << bit, INT32), 0)


def _union(bits: list[Expr]) -> Expr:
    return functools.reduce(functools.partial(apply, "bit_or"), bits) if bits else constant(0, INT32)
