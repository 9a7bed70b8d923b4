"""`grid_sample`, with the arithmetic of eager's CPU kernels. The one for images and the one for volumes differ."""

import functools
import itertools
from dataclasses import dataclass

from aitbuild.formats.dtypes import BOOL, INT64
from aitbuild.frontend.lowering.call import Call, Lowering
from aitbuild.frontend.lowering.resizing.blending import cubic_weights, one_of, weighted_sum
from aitbuild.frontend.lowering.rounding import fused_multiply_add
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Index, index
from aitbuild.ir.scalar import Expr, apply, cast, constant, from_index, where
from aitbuild.ir.shapes import coords

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


@dataclass(frozen=True)
class _Axis:
    """One axis of the input. A coordinate runs from -1 to 1 along it, and a place counts its pixels."""

    extent: Index
    padding: int
    aligns_corners: bool
    is_of_volume: bool

    def span(self, like: Expr) -> Expr:
        """The number of pixels between the coordinates -1 and 1."""
        return cast(from_index(self.extent - int(self.aligns_corners)), like.dtype)

    def place(self, coordinate: Expr, settles_ties: bool = False) -> Expr:
        """With `settles_ties` it is rounded once, as by eager's fused multiply-add."""
        distance, scale = coordinate + 1, self.span(coordinate) * 0.5
        if self.aligns_corners:
            return distance * scale
        if settles_ties and not self.is_of_volume:
            return fused_multiply_add(distance, scale, -0.5)
        return distance * scale - 0.5

    def padded(self, place: Expr) -> Expr:
        """Moves a place into the input, unless the padding is zeros. NaN goes to an edge."""
        if self.padding == _ZEROS:
            return place
        if self.padding == _REFLECTION:
            place = self._reflected(place)
        last = cast(from_index(self.extent - 1), place.dtype)
        if self.is_of_volume:
            return where(apply("less", place, last), apply("maximum", place, 0), last)
        return where(apply("less", 0, place), apply("minimum", place, last), 0)

    def _reflected(self, place: Expr) -> Expr:
        span, edge = self.span(place), 0.0 if self.aligns_corners else -0.5
        distance = apply("abs", place - edge)
        if self.is_of_volume:
            rest = apply("fmod", distance, span * 2)
        else:
            rest = distance - apply("trunc", distance / (span * 2)) * (span * 2)
        return apply("minimum", rest, span * 2 - rest) + edge

    def index(self, place: Expr) -> Expr:
        """A whole place as an index, or -1 if it is outside."""
        is_before_end = apply("less", place, cast(from_index(self.extent), place.dtype))
        return cast(where(apply("bit_and", apply("less_equal", 0, place), is_before_end), place, -1), INT64)


def _sample(call: Call, x: Node, grid: Node, mode: int, padding: int, aligns_corners: bool) -> Node:
    """The grid lists each point's coordinates from the last axis to the first."""
    axes = [_Axis(extent, padding, aligns_corners, x.rank == 5) for extent in x.shape[2:]]
    coordinates = [views.move_axis(views.narrow(grid, -1, n, 1), -1, 1) for n in reversed(range(len(axes)))]
    if mode == _NEAREST:
        return _read(call, x, list(map(_nearest, axes, coordinates)))
    taps = map(functools.partial(_taps, mode), axes, coordinates)
    values, weights = [], []
    for corner in itertools.product(*taps):
        indices, factors = zip(*corner, strict=True)
        weight = ops.pointwise(lambda *each: functools.reduce(Expr.__mul__, each), *factors)
        values.append(_read(call, x, list(indices)))
        # A volume's kernel skips a corner that is outside. An image's multiplies 0 by its weight, even by NaN.
        weights.append(_zero_outside(weight, list(indices)) if x.rank == 5 else weight)
    return weighted_sum(values, weights)


def _nearest(axis: _Axis, coordinate: Node) -> Node:
    return ops.pointwise(lambda at: axis.index(apply("round", axis.padded(axis.place(at, True)))), coordinate)


def _taps(mode: int, axis: _Axis, coordinate: Node) -> list[tuple[Node, Node]]:
    """The index and weight of each pixel around the point. The cubic mode pads each pixel, and the linear the point."""
    count = 4 if mode == _CUBIC else 2
    shape = views.replace_axis(coordinate.shape, 1, index(count))  # so that one kernel serves all the taps
    tap = from_index(coords(shape)[1])

    def place(at: Expr) -> Expr:
        return axis.place(at) if mode == _CUBIC else axis.padded(axis.place(at))

    def pixel(at: Expr) -> Expr:
        whole = apply("floor", place(at)) + cast(tap - (count // 2 - 1), at.dtype)
        return axis.index(axis.padded(whole) if mode == _CUBIC else whole)

    def weight(at: Expr) -> Expr:
        fraction = place(at) - apply("floor", place(at))
        return one_of(cubic_weights(fraction) if mode == _CUBIC else [-fraction + 1, fraction], tap)

    pixels, weights = (ops.pointwise(part, views.broadcast(coordinate, shape)) for part in (pixel, weight))
    return [(views.narrow(pixels, 1, number, 1), views.narrow(weights, 1, number, 1)) for number in range(count)]


def _read(call: Call, x: Node, indices: list[Node]) -> Node:
    safe = [ops.pointwise(lambda number: apply("maximum", number, 0), each) for each in indices]
    return _zero_outside(ops.gather(x, call.shape, [0, 1, *safe], wraps=False), indices)


def _zero_outside(values: Node, indices: list[Node]) -> Node:
    def masked(value: Expr, *numbers: Expr) -> Expr:
        is_inside: Expr = constant(True, BOOL)
        for number in numbers:
            is_inside = apply("bit_and", is_inside, apply("less_equal", 0, number))
        return where(is_inside, value, 0)

    return ops.pointwise(masked, values, *indices)


TABLE: dict[str, Lowering] = dict.fromkeys(("grid_sampler", "grid_sampler_2d", "grid_sampler_3d"), _sample)
