"""Resizing in one pass for each axis, which is how eager antialiases, and how it resizes uint8 in fixed point."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aitbuild.formats.dtypes import FLOAT64, INT32, INT64, UINT8, DType
from aitbuild.frontend.lowering.resizing.axes import Axis, real
from aitbuild.frontend.lowering.resizing.blending import TapsOf, inner_cubic, outer_cubic
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, Index, combine, index
from aitbuild.ir.scalar import Expr, apply, cast, constant, from_index, where
from aitbuild.ir.shapes import coords

_MOST_UNROLLED = 16  # a window this small is one expression, which vectorises along the image
_MOST_FRACTION_BITS = 22  # with the 8 bits of a pixel, a sum then fits in 32


@dataclass(frozen=True)
class Filter:
    radius: int
    weight: Callable[[Expr], Expr]  # of a distance below the radius


def _cubic(distance: Expr) -> Expr:
    return where(apply("less", distance, 1), inner_cubic(distance, -0.5), outer_cubic(distance, -0.5))


def _sinc(x: Expr) -> Expr:
    return where(apply("equal", x, 0), 1, apply("sin", x * math.pi) / (x * math.pi))


TRIANGLE = Filter(1, lambda distance: -distance + 1)
CUBIC = Filter(2, _cubic)
LANCZOS = Filter(3, lambda distance: _sinc(distance) * _sinc(distance / 3))


@dataclass(frozen=True)
class Window:
    """The pixels that each result reads along an axis. Its tensors have the axis's shape, and then an axis of taps."""

    places: Node  # negative where a tap is no part of the window
    weights: Node
    peaks: Node  # the greatest of these decides how many bits the weights have in fixed point


def window_of_filter(kernel: Filter, axis: Axis, dtype: DType) -> Window:
    """The filter is stretched to cover every pixel of an image that shrinks, and its weights add up to 1."""
    shape = (*axis.shape, combine("min", _most_step(axis) * (2 * kernel.radius) + 1, axis.before))
    stretch = apply("maximum", axis.step(dtype), 1)
    centre, reach = (axis.position(dtype) + 0.5) * axis.step(dtype), stretch * kernel.radius
    place = apply("maximum", apply("trunc", centre - reach + 0.5), 0) + real(coords(shape)[-1], dtype)
    end = apply("minimum", apply("trunc", centre + reach + 0.5), real(axis.before, dtype))
    is_inside = apply("less", place, end)
    distance = apply("abs", (place - centre + 0.5) * apply("div", 1, stretch))
    has_weight = apply("bit_and", is_inside, apply("less", distance, kernel.radius))
    raw = ops.generate(shape, where(has_weight, kernel.weight(distance), 0), dtype)
    totals = ops.reduce("sum", raw, [axis.rank])
    weights = ops.pointwise(lambda weight, total: where(apply("equal", total, 0), weight, weight / total), raw, totals)
    return Window(ops.generate(shape, where(is_inside, place, -1), INT64), weights, weights)


def _most_step(axis: Axis) -> Index:
    """A whole number that is at least 1, and at least the axis's step."""
    if axis.factor is not None and axis.factor > 0 and not axis.aligns_corners:
        return index(math.ceil(1 / axis.factor))
    gaps = combine("max", axis.after - int(axis.aligns_corners), ONE)
    return (axis.before + gaps - 1) // gaps


def window_of_taps(taps_of: TapsOf, axis: Axis, dtype: DType) -> Window:
    """Taps that an edge has moved onto one pixel become one tap, before their weights are rounded."""
    taps = taps_of(axis, dtype)
    shape = (*axis.shape, index(len(taps)))
    place = taps[0][0] + from_index(coords(shape)[-1])
    weight: Expr = constant(0, dtype)
    peak = weight
    for tap_place, tap_weight in taps:
        weight = weight + where(apply("equal", tap_place, place), tap_weight, 0)
        peak = apply("maximum", peak, weight)
    places = ops.generate(shape, axis.clamped(place), INT64)
    return Window(places, ops.generate(shape, weight, dtype), ops.generate(shape, peak, dtype))


def resize(x: Node, axes: Sequence[Axis], window_of: Callable[[Axis, DType], Window]) -> Node:
    """The last axis goes first, and an axis that keeps its size is skipped."""
    for axis in reversed(axes):
        if axis.before is axis.after:
            continue
        if x.dtype == UINT8:
            resized = _in_fixed_point(x, axis, window_of(axis, FLOAT64))
        else:
            window = window_of(axis, x.dtype.arithmetic)
            resized = _sums(x, axis, window.places, window.weights)
        x = _unless_size_is_kept(x, axis, resized)
    return x


def _unless_size_is_kept(x: Node, axis: Axis, resized: Node) -> Node:
    gap = axis.after - axis.before
    if gap.low > 0 or gap.high < 0:
        return resized
    point = coords(resized.shape)
    place = combine("min", point[axis.number], axis.before - 1)
    same = views.view(x, resized.shape, views.replace_axis(point, axis.number, place))
    return ops.pointwise(lambda old, new: where(axis.keeps_size, old, new), same, resized, dtype=resized.dtype)


def _in_fixed_point(x: Node, axis: Axis, window: Window) -> Node:
    """The weights have as many fraction bits as let the greatest of them fit in an int16."""
    peak = views.reshape(ops.reduce("max", window.peaks, range(window.peaks.rank)), ())

    def count_bits(greatest: Expr) -> Expr:
        fits = (apply("less", greatest * 2**bits + 0.5, 2**15) for bits in range(1, _MOST_FRACTION_BITS + 1))
        return functools.reduce(Expr.__add__, (cast(fit, INT32) for fit in fits))

    def whole_weight(weight: Expr, bits: Expr) -> Expr:
        scaled = weight * cast(apply("left_shift", 1, bits), FLOAT64)
        return cast(scaled + apply("copysign", 0.5, scaled), INT32)

    def pixel(total: Expr, bits: Expr) -> Expr:
        rounded = apply("right_shift", total + apply("left_shift", 1, bits - 1), bits)
        return apply("minimum", apply("maximum", rounded, 0), 255)

    bits = ops.pointwise(count_bits, peak)
    sums = _sums(x, axis, window.places, ops.pointwise(whole_weight, window.weights, bits))
    return ops.pointwise(pixel, sums, bits, dtype=UINT8)


def _sums(x: Node, axis: Axis, places: Node, weights: Node) -> Node:
    """The weighted sum of each window, in the weights' type."""
    shape, taps = views.replace_axis(x.shape, axis.number, axis.after), places.shape[-1]

    def terms(places: Node, weights: Node) -> Node:
        safe = ops.pointwise(lambda place: apply("maximum", place, 0), places)
        chosen = [safe if number == axis.number else number for number in range(x.rank)]
        values = ops.gather(x, shape + places.shape[x.rank :], chosen, wraps=False)
        return ops.pointwise(
            lambda value, place, weight: where(apply("less", place, 0), 0, cast(value, weight.dtype) * weight),
            *(values, places, weights),
        )

    def at_tap(tensor: Node, tap: int) -> Node:
        return views.reshape(views.narrow(tensor, -1, tap, 1), axis.shape)

    if not taps.is_const or int(taps) > _MOST_UNROLLED:
        return views.reshape(ops.reduce("sum", terms(places, weights), [x.rank]), shape)
    each = (terms(at_tap(places, tap), at_tap(weights, tap)) for tap in range(int(taps)))
    return ops.pointwise(lambda *values: functools.reduce(Expr.__add__, values), *each)
