"""Keeps what follows from a convolution in the order that the convolution gave it, which is channels-last.

A node whose operand lies in another order is computed in that order, between two transposing views.
"""

from aitbuild.ir import views
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Concat, Convolution, Gather, Graph, Map, Node, Reduce, View, rewrite
from aitbuild.ir.index import ONE, ZERO, Atom, Coord, Dim
from aitbuild.ir.scalar import Substitution, loads
from aitbuild.ir.shapes import binding, coords


def keep_channels_last(graph: Graph) -> Graph:
    images: set[Node] = set()

    def reorder(old: Node, node: Node) -> Node:
        if isinstance(old.op, Convolution) or (isinstance(old.op, View) and old.args[0] in images):
            images.add(old)
        if not isinstance(old.op, Map | Concat | Reduce | Gather):
            return node
        operands = [x for before, x in zip(old.args, node.args, strict=True) if before in images]
        if not operands or (isinstance(node.op, Gather) and not _follows_in_place(node, node.op)):
            return node
        images.add(old)
        order = _memory_order(max(operands, key=lambda x: x.base.size.high))
        if order == sorted(order):
            return node
        return views.permute(_transposed(node, order), [order.index(axis) for axis in range(node.rank)])

    return rewrite(graph, reorder)


def _follows_in_place(node: Node, op: Gather) -> bool:
    return node.rank == len(op.axes) and all(axis in (None, number) for number, axis in enumerate(op.axes))


def _memory_order(x: Node) -> list[int]:
    """The axes from the outermost in memory to the innermost. One that does not move the address keeps its place."""
    if x.size is ZERO or not (reads := loads(through_views(x, coords(x.shape)))):
        return list(range(x.rank))
    [read] = reads
    atoms = (atom for value in (read.offset, *x.shape) for atom in value.atoms)
    axes = [Coord(size, f"i{axis}") for axis, size in enumerate(x.shape)]
    origin: dict[Atom, int] = {**{atom: atom.high for atom in atoms if isinstance(atom, Dim)}, **dict.fromkeys(axes, 0)}
    strides = {}
    for number, axis in enumerate(axes):
        if axis.extent is not ONE and (last := axis.extent.evaluate(origin) - 1) > 0:
            strides[number] = abs(read.offset.evaluate({**origin, axis: last}) - read.offset.evaluate(origin)) / last
    moving = iter(sorted(filter(strides.get, strides), key=lambda number: -strides[number]))
    return [next(moving) if strides.get(number) else number for number in range(x.rank)]


def _transposed(node: Node, order: list[int]) -> Node:
    shape = tuple(node.shape[axis] for axis in order)
    args = node.args
    match op := node.op:
        case Map():
            point = tuple(coords(shape)[order.index(axis)] for axis in range(node.rank))
            op = Map(Substitution(binding(node.shape, point))(op.expr))
        case Concat():
            op = Concat(order.index(op.axis))
        case Reduce():
            op = Reduce(op.kind, tuple(sorted(map(order.index, op.axes))))
        case Gather():
            chosen = [axis for axis in range(node.rank) if op.axes[axis] is None]
            args = (args[0], *(args[1 + chosen.index(axis)] for axis in order if axis in chosen))
            op = Gather(tuple(None if op.axes[axis] is None else new for new, axis in enumerate(order)), op.wraps)
    return Node(op, tuple(views.permute(arg, order) for arg in args), shape, node.dtype)
