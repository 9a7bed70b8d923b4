"""Shapes, and the row-major arithmetic between coordinates and offsets."""

from collections.abc import Iterable, Sequence
from functools import cache

from aitbuild.ir.index import ONE, Atom, Coord, Index, coord, index, product, total

Shape = tuple[Index, ...]
Point = tuple[Index, ...]  # one coordinate for each axis of a shape


def as_shape(sizes: Iterable[Index | int]) -> Shape:
    return tuple(map(index, sizes))


@cache
def coords(shape: Shape) -> Point:
    """The general point of a shape, in whose terms a node's index expressions are written."""
    return tuple(coord(f"i{axis}", size) for axis, size in enumerate(shape))


@cache
def flatten(point: Point, shape: Shape) -> Index:
    return total(position * product(shape[axis + 1 :]) for axis, position in enumerate(point))


@cache
def unflatten(offset: Index, shape: Shape) -> Point:
    """The point at an offset, which must lie within the shape."""
    point = []
    for axis in reversed(range(len(shape))):
        outermost = product(shape[:axis]) is ONE and shape[axis] is not ONE
        point.append(offset if outermost else offset % shape[axis])
        offset = index(0) if outermost else offset // shape[axis]
    return tuple(reversed(point))


def binding(shape: Shape, point: Point) -> dict[Atom, Index]:
    """The substitution that moves from a shape's general point to `point`."""
    return {Coord(size, f"i{axis}"): value for axis, (size, value) in enumerate(zip(shape, point, strict=True))}


@cache
def at(expressions: tuple[Index, ...], shape: Shape, point: Point) -> tuple[Index, ...]:
    values = binding(shape, point)
    return tuple(expression.substitute(values.get) for expression in expressions)


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    rank = max(map(len, shapes))
    padded = [(ONE,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((size for size in sizes if size is not ONE), ONE) for sizes in zip(*padded, strict=True))
