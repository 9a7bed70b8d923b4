"""What each node that needs no loop means, as a scalar expression at one point."""

from collections.abc import Callable, Sequence

from aitbuild.ir.graph import Check, Concat, Gather, Map, Node, Scatter, View
from aitbuild.ir.index import ZERO, Index
from aitbuild.ir.scalar import Expr, Load, Operand, Required, Substitution, constant, guard, to_index
from aitbuild.ir.shapes import Point, at, binding, flatten
from aitbuild.ir.views import replace_axis

Reader = Callable[[Node, Point], Expr]
ELEMENTWISE = (Map, View, Concat, Gather)


def load(node: Node, point: Point) -> Expr:
    if node.size is ZERO:
        return constant(0, node.dtype)  # it is never used, and the tensor may have no address
    return Load(node.dtype.arithmetic, node, flatten(point, node.shape))


def element(node: Node, point: Point, read: Reader) -> Expr:
    """The element at `point`, given a way to read the node's arguments."""
    match op := node.op:
        case Map():
            return Substitution(
                binding(node.shape, point),
                lambda leaf: read(node.args[leaf.number], point) if isinstance(leaf, Operand) else None,
            )(op.expr)
        case View(fill=None):
            return read(node.args[0], at(op.source, node.shape, point))
        case View(fill=Expr() as fill):
            mask = at(op.mask, node.shape, point)
            return guard(mask, lambda: read(node.args[0], at(op.source, node.shape, point)), lambda: fill)
        case Concat():
            return _concatenated(node.args, op.axis, point, read)
        case Gather():
            source, *indices = node.args
            return read(source, chosen_point(op, source, indices, point, read))
        case Check():
            return Required(node.dtype, read(node.args[0], point), op.message)
    raise TypeError(f"{node} is not elementwise")


def chosen_point(op: Gather | Scatter, tensor: Node, indices: Sequence[Node], point: Point, read: Reader) -> Point:
    """The point of `tensor` that a gather reads, or a scatter writes, at a point of its indices."""
    chosen = (read(x, point) for x in indices)
    return tuple(
        to_index(next(chosen), size, op.wraps) if axis is None else point[axis]
        for axis, size in zip(op.axes, tensor.shape, strict=True)
    )


def through_views(node: Node, point: Point) -> Expr:
    return element(node, point, through_views) if isinstance(node.op, View) else load(node, point)


def _concatenated(parts: tuple[Node, ...], axis: int, point: Point, read: Reader) -> Expr:
    if len(parts) == 1:
        return read(parts[0], point)
    first, second = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    length: Index = sum((part.shape[axis] for part in first), ZERO)
    return guard(
        (length - 1 - point[axis],),
        lambda: _concatenated(first, axis, point, read),
        lambda: _concatenated(second, axis, replace_axis(point, axis, point[axis] - length), read),
    )
