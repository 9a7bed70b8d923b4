"""torchvision's operators on boxes."""

from collections.abc import Callable

import numpy as np
import torch

from aitbuild.formats.dtypes import BOOL, INT64, DType
from aitbuild.frontend.lowering import selections
from aitbuild.frontend.lowering.call import Call, Lowering, Size, fixed
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node, Suppress
from aitbuild.ir.index import ONE, Index, index
from aitbuild.ir.scalar import Expr, all_of, apply, cast, constant, from_index, where
from aitbuild.ir.shapes import coords

_NEARBY_SAMPLES = 7  # they are over half a pixel apart, so no more than these lie within a pixel of any place


@torch.library.custom_op("aitbuild::batched_nms", mutates_args=())
def _batched_nms(boxes: torch.Tensor, scores: torch.Tensor, groups: torch.Tensor, threshold: float) -> torch.Tensor:
    """torchvision's own branches on the number of boxes, so tracing sees this instead."""
    from torchvision.ops import batched_nms

    kept: torch.Tensor = batched_nms(boxes, scores, groups, threshold)
    return kept


@_batched_nms.register_fake
def _(boxes: torch.Tensor, scores: torch.Tensor, groups: torch.Tensor, threshold: float) -> torch.Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _suppressed(call: Call, boxes: Node, scores: Node, groups: Node, threshold: float) -> Node:
    count, real = boxes.shape[0], boxes.dtype.arithmetic
    scores, groups = (selections.with_shape(call, x, (count,)) for x in (scores, groups))
    order = ops.sorted_positions(scores, 0, True, count)
    operands = (
        ops.gather(boxes, boxes.shape, [views.reshape(order, (count, ONE)), 1], wraps=False),
        ops.take_along(ops.stored_as(groups, INT64), order, 0),
        ops.generate((), constant(_at_most(fixed(threshold, "a threshold"), real), real), real),
        ops.generate((), from_index(count), INT64),
    )
    return ops.take_along(order, selections.positions(call, Node(Suppress(), operands, (count,), BOOL)), 0)


def _at_most(threshold: float, dtype: DType) -> float:
    """torchvision compares an overlap with the threshold as a double. This one, of the type, acts the same."""
    nearest = np.dtype(dtype.name).type(threshold)
    return float(nearest if float(nearest) <= threshold else np.nextafter(nearest, type(nearest)(-np.inf)))


class _Axis:
    """How the bins of each region sample one axis of the image. Its tensors begin [regions, bins]."""

    def __init__(self, ends: tuple[Node, Node], scale: float, is_aligned: bool, bins: Size, extent: Index) -> None:
        shift, self._extent = 0.5 if is_aligned else 0, extent
        self._shape = (ends[0].shape[0], index(bins))

        def bin_size(first: Expr, last: Expr) -> Expr:
            length = (last * scale - shift) - (first * scale - shift)
            return (length if is_aligned else apply("maximum", length, 1)) / _real(index(bins), first)

        def bin_start(first: Expr, size: Expr) -> Expr:
            return first * scale - shift + _real(coords(self._shape)[1], size) * size

        self._size = views.broadcast(ops.pointwise(bin_size, *ends), self._shape)
        self._start = ops.pointwise(bin_start, ends[0], self._size)

    def taps(self, samples: int) -> tuple[Node, Node]:
        """The pixels and their weights, with two for each sample along the last axis."""
        shape = (*self._shape, index(2 * samples))
        tap = coords(shape)[2]

        def pixel_and_weight(start: Expr, size: Expr) -> tuple[Expr, Expr]:
            low, high, fraction, is_inside = self._around(start + (_real(tap // 2, size) + 0.5) * size / samples)
            is_high = apply("equal", from_index(tap % 2), 1)
            return where(is_high, high, low), where(is_inside, where(is_high, fraction, -fraction + 1) / samples, 0)

        pixels, weights = (self._over(shape, lambda *x, n=n: pixel_and_weight(*x)[n]) for n in (0, 1))
        return pixels, weights

    def weights(self) -> Node:
        """Of every pixel along the last axis, with as many samples as a bin is pixels long."""
        shape = (*self._shape, self._extent, index(_NEARBY_SAMPLES))
        *_, pixel, nearby = coords(shape)

        def weight(start: Expr, size: Expr) -> Expr:
            samples = apply("ceil", size)
            first = apply("floor", (_real(pixel - 1, size) - start) * samples / size - 0.5)
            number = where(apply("less", 1, samples), apply("maximum", first, 0), 0) + _real(nearby, size)
            low, high, fraction, is_inside = self._around(start + (number + 0.5) * size / samples)
            own = (apply("equal", x, from_index(pixel)) for x in (low, high))
            share = where(next(own), -fraction + 1, 0) + where(next(own), fraction, 0)
            return where(all_of(is_inside, apply("less", number, samples)), share / samples, 0)

        return views.reshape(ops.reduce("sum", self._over(shape, weight), [3]), shape[:3])

    def _over(self, shape: tuple[Index, ...], function: Callable[..., Expr]) -> Node:
        parts = (views.reshape(x, self._shape + (ONE,) * (len(shape) - 2)) for x in (self._start, self._size))
        return ops.pointwise(function, *(views.broadcast(x, shape) for x in parts))

    def _around(self, place: Expr) -> tuple[Expr, Expr, Expr, Expr]:
        """The pixels on either side, how far it is from the first, and whether it counts at all."""
        last = _real(self._extent - 1, place)
        is_inside = all_of(apply("less_equal", -1, place), apply("less_equal", place, last + 1))
        place = where(is_inside, apply("minimum", apply("maximum", place, 0), last), 0)
        low = apply("floor", place)
        return cast(low, INT64), cast(apply("minimum", low + 1, last), INT64), place - low, is_inside


def _real(size: Index, like: Expr) -> Expr:
    return cast(from_index(size), like.dtype)


def _roi_align(
    call: Call, x: Node, regions: Node, scale: float, rows: Size, columns: Size, samples: int, is_aligned: bool
) -> Node:
    (batch, channels, height, width), count = x.shape, regions.shape[0]
    image, left, top, right, bottom = (views.narrow(regions, 1, number, 1) for number in range(5))
    image = ops.pointwise(lambda number: cast(number, INT64), image)
    down = _Axis((top, bottom), float(fixed(scale, "a scale")), is_aligned, rows, height)
    across = _Axis((left, right), scale, is_aligned, columns, width)
    if samples > 0:
        taps = index(2 * samples)
        ys, y_weights = (views.reshape(part, (count, 1, rows, 1, taps, 1)) for part in down.taps(samples))
        xs, x_weights = (views.reshape(part, (count, 1, 1, columns, 1, taps)) for part in across.taps(samples))
        axes: list[int | Node] = [views.reshape(image, (count, 1, 1, 1, 1, 1)), 1, ys, xs]
        pixels = ops.gather(x, (*call.shape, taps, taps), axes, wraps=False)
        return ops.reduce("sum", ops.pointwise(lambda v, a, b: v * (a * b), pixels, y_weights, x_weights), [4, 5])
    # A bin may cover the whole image, so its weights are a matrix.
    numbers = ops.generate((batch,), from_index(*coords((batch,))), INT64)
    image = views.reshape(ops.take_along(numbers, views.reshape(image, [count]), 0), (count, 1, 1, 1))
    in_own_image = ops.pointwise(
        lambda weight, own, number: where(apply("equal", own, number), weight, 0),
        *(views.reshape(down.weights(), (count, rows, 1, height)), image, views.reshape(numbers, (batch, 1))),
        dtype=x.dtype,
    )
    lines = views.reshape(views.permute(x, (0, 2, 1, 3)), (batch * height, channels * width))
    strips = ops.matmul(views.reshape(in_own_image, (count * rows, batch * height)), lines)
    by_column = views.transpose(ops.stored_as(across.weights(), x.dtype))
    bins = ops.matmul(views.reshape(strips, (count, channels * rows, width)), by_column)
    return views.transpose(views.reshape(bins, (count, rows, channels, columns)), 1, 2)


ALIASES: dict[str, Lowering] = {
    "aitbuild::batched_nms": _suppressed,
    "torchvision::roi_align": _roi_align,
}
WITH_OWN_SIZES = (_suppressed,)
