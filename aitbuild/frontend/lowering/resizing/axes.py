"""How the pixels of a resized image map to places in its input."""

from collections.abc import Sequence
from dataclasses import dataclass

from aitbuild.formats.dtypes import DType
from aitbuild.frontend.lowering.call import Call
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, Index
from aitbuild.ir.scalar import Expr, apply, cast, constant, from_index, where
from aitbuild.ir.shapes import Shape, coords


@dataclass(frozen=True)
class Axis:
    """One axis of a resize. Its expressions are in the coordinates of a tensor of `shape`."""

    number: int
    rank: int
    before: Index
    after: Index
    factor: float | None  # the caller's scale factor, which need not be after / before
    aligns_corners: bool

    @property
    def shape(self) -> Shape:
        """The new size on this axis, and 1 on the others."""
        return tuple(self.after if axis == self.number else ONE for axis in range(self.rank))

    @property
    def keeps_size(self) -> Expr:
        return apply("equal", from_index(self.before), from_index(self.after))

    def position(self, dtype: DType) -> Expr:
        """The number of the result's pixel."""
        return real(coords(self.shape)[self.number], dtype)

    def step(self, dtype: DType) -> Expr:
        """The distance in the input between two neighbours in the result."""
        if self.aligns_corners:
            return _ratio(self.before - 1, self.after - 1, dtype)
        if self.factor is not None and self.factor > 0:
            return constant(1 / self.factor, dtype)
        return _ratio(self.before, self.after, dtype)

    def source(self, dtype: DType, least: float) -> Expr:
        """Where in the input the result's pixel lies, but not below `least`."""
        if self.aligns_corners:
            return self.position(dtype) * self.step(dtype)
        return apply("maximum", (self.position(dtype) + 0.5) * self.step(dtype), least + 0.5) - 0.5

    def clamped(self, place: Expr) -> Expr:
        """An integer place, moved into the input."""
        return self.capped(apply("maximum", place, 0))

    def capped(self, place: Expr) -> Expr:
        """An integer place, or the last one if it lies beyond the input."""
        return apply("minimum", place, from_index(self.before - 1))


def resized_axes(call: Call, x: Node, factors: Sequence[float | None] | None, aligns_corners: bool) -> list[Axis]:
    return [
        Axis(number, x.rank, x.shape[number], call.shape[number], factor, aligns_corners)
        for number, factor in enumerate(factors or [None] * (x.rank - 2), start=2)
    ]


def real(size: Index, dtype: DType) -> Expr:
    return cast(from_index(size), dtype)


def _ratio(top: Index, bottom: Index, dtype: DType) -> Expr:
    """The quotient, or 0 where `bottom` is 0."""
    if top.is_const and bottom.is_const:
        return constant(int(top) / int(bottom) if int(bottom) else 0, dtype)
    return where(apply("less", 0, from_index(bottom)), real(top, dtype) / real(bottom, dtype), 0)
