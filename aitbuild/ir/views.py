"""Constructors of views. A view of a view becomes one view, and a view that changes nothing is no node."""

from collections.abc import Iterable, Sequence

from aitbuild.ir.counted import counts_in
from aitbuild.ir.graph import Node, View
from aitbuild.ir.index import ONE, ZERO, Index, index, is_nonnegative, product
from aitbuild.ir.scalar import Const, Number, constant
from aitbuild.ir.shapes import Point, Shape, as_shape, at, coords, flatten, unflatten


def view(
    x: Node,
    shape: Shape,
    source: Point,
    inverse: Point | None = None,
    mask: tuple[Index, ...] = (),
    fill: Const | None = None,
) -> Node:
    mask = tuple(condition for condition in mask if not is_nonnegative(condition))
    if isinstance(inner := x.op, View) and not inner.mask:
        [base] = x.args
        source = at(inner.source, x.shape, source)
        inverse = None if inverse is None or inner.inverse is None else at(inverse, x.shape, inner.inverse)
        x = base
    if not mask and x.size is product(shape) and flatten(source, x.shape) is flatten(coords(shape), shape):
        source, inverse = _reordered(shape, x.shape), _reordered(x.shape, shape)
    if not mask and shape == x.shape and source == coords(shape):
        return x
    return Node(View(source, inverse, mask, fill if mask else None), (x,), shape, x.dtype)


def reshape(x: Node, sizes: Iterable[Index | int]) -> Node:
    shape = as_shape(sizes)
    return x if shape == x.shape else view(x, shape, _reordered(shape, x.shape), _reordered(x.shape, shape))


def permute(x: Node, order: Sequence[int]) -> Node:
    shape = tuple(x.shape[axis] for axis in order)
    source = tuple(coords(shape)[order.index(axis)] for axis in range(x.rank))
    return view(x, shape, source, tuple(coords(x.shape)[axis] for axis in order))


def transpose(x: Node, first: int = -2, second: int = -1) -> Node:
    order = list(range(x.rank))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


def move_axis(x: Node, source: int, destination: int) -> Node:
    order = [axis for axis in range(x.rank) if axis != source % x.rank]
    order.insert(destination % x.rank, source % x.rank)
    return permute(x, order)


def with_rank(x: Node, rank: int) -> Node:
    return reshape(x, (ONE,) * (rank - x.rank) + x.shape)


def broadcast(x: Node, shape: Shape) -> Node:
    x = with_rank(x, len(shape))
    if x.shape == shape:
        return x
    # Where a size depends on the data, the model's assertions make it equal to the other.
    unequal = (old + new for old, new in zip(x.shape, shape, strict=True) if old is not ONE and old is not new)
    if not all(map(counts_in, unequal)):
        raise ValueError(f"cannot broadcast {list(x.shape)} to {list(shape)}")
    return view(x, shape, tuple(ZERO if old is ONE else new for old, new in zip(x.shape, coords(shape), strict=True)))


def narrow(x: Node, axis: int, start: Index | int, length: Index | int, step: int = 1) -> Node:
    shape = replace_axis(x.shape, axis, index(length))
    if shape == x.shape and step == 1:
        return x
    point = coords(shape)
    return view(x, shape, replace_axis(point, axis, point[axis] * step + start))


def flip(x: Node, axes: Sequence[int]) -> Node:
    point = tuple(x.shape[axis] - 1 - i if axis in axes else i for axis, i in enumerate(coords(x.shape)))
    return view(x, x.shape, point, point)


def pad(x: Node, margins: Sequence[tuple[Index, Index]], fill: Number = 0) -> Node:
    """Add a margin before and after each axis. A negative margin cuts."""
    if all(margin == (ZERO, ZERO) for margin in margins):
        return x
    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, margins, strict=True))
    source = tuple(i - before for i, (before, _) in zip(coords(shape), margins, strict=True))
    mask = (*source, *(size - 1 - i for size, i in zip(x.shape, source, strict=True)))
    return view(x, shape, source, None, mask, constant(fill, x.dtype))


def padded_to(x: Node, shape: Shape) -> Node:
    return pad(x, [(ZERO, wanted - size) for wanted, size in zip(shape, x.shape, strict=True)])


def rearrangement(x: Node, shape: Shape, source: Point) -> Node | None:
    """The view of `x` with that source, and with its inverse, if it only splits, joins and permutes axes."""
    offset, origin = flatten(source, x.shape), (ZERO,) * len(shape)
    [start] = at((offset,), shape, origin)
    strides = [at((offset - start,), shape, replace_axis(origin, axis, ONE))[0] for axis in range(len(shape))]
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis].high)
    stored = tuple(shape[axis] for axis in order)
    if product(shape) is not x.size or flatten(tuple(coords(shape)[axis] for axis in order), stored) is not offset:
        return None
    return permute(reshape(x, stored), [order.index(axis) for axis in range(len(shape))])


def whole_of(part: Node, shape: Shape) -> Node | None:
    """The rearrangement of that shape whose start along its last axis is `part`, if there is one."""
    if not isinstance(part.op, View) or part.op.mask:
        return None
    return rearrangement(part.args[0], shape, at(part.op.source, part.shape, coords(shape)))


def replace_axis(values: tuple[Index, ...], axis: int, value: Index) -> tuple[Index, ...]:
    changed = list(values)
    changed[axis] = value
    return tuple(changed)


def _reordered(shape: Shape, other: Shape) -> Point:
    """The point of `other` that has the same row-major offset as the general point of `shape`."""
    return unflatten(flatten(coords(shape), shape), other)
