"""Decides which nodes share a kernel.

Nodes are taken in order. Each joins the latest group that it depends on, if it reads that group's
members only where the kernel is at that moment. Otherwise it starts a group, or it stays an
expression that its users repeat. Joining the latest group can never make a cycle.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from aitbuild.ir.elements import element, load
from aitbuild.ir.graph import ANCHORS, LEAVES, Attention, Graph, Map, Node, Reduce, View
from aitbuild.ir.index import ZERO
from aitbuild.ir.scalar import COST, Apply, Expr, Guard, Load, loads, walk
from aitbuild.ir.shapes import Point, Shape, at, coords, flatten

_REPEATABLE_COST = 11  # below one exp or division of a loaded value
_INLINE_COST = 100
_MOST_MEMBERS = 48


@dataclass(eq=False)
class Group:
    """One kernel. It visits each point of `shape`, and its members' expressions are in terms of that point."""

    number: int
    shape: Shape
    anchor: Node | None = None
    reduced_axes: tuple[int, ...] = ()
    bias: Expr | None = None  # of an attention anchor, in terms of the scores' general point
    points: dict[Node, Point] = field(default_factory=dict)  # which element of each member is computed there
    values: dict[Node, Expr] = field(default_factory=dict)  # for a reduction, the value that is reduced


def fuse(graph: Graph) -> list[Group]:
    return _Fusion(graph).run()


class _Fusion:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._groups: list[Group] = []
        self._owner: dict[Node, Group] = {}
        self._inlined: dict[tuple[Node, Point], Expr] = {}
        operands = (arg.base for node in graph.nodes if isinstance(node.op, ANCHORS) for arg in node.args[:3])
        self._must_store = {*graph.outputs, *operands}

    def run(self) -> list[Group]:
        for node in self._graph.nodes:
            if isinstance(node.op, ANCHORS):
                self._add_anchor(node)
            elif isinstance(node.op, Reduce):
                self._add_reduction(node, node.op.axes)
            elif not isinstance(node.op, (View, *LEAVES)):
                self._add_elementwise(node)
        return self._groups

    def _add_anchor(self, node: Node) -> None:
        group = self._start(node.shape)
        group.anchor = node
        if isinstance(node.op, Attention):
            group.bias = self._read(node.args[3], coords(node.args[3].shape))
        self._owner[node], group.points[node] = group, coords(node.shape)

    def _add_reduction(self, node: Node, axes: tuple[int, ...]) -> None:
        [source] = node.args
        point = coords(source.shape)
        value = self._read(source, point)
        group = self._latest(value)
        is_loop = group is not None and group.anchor is None and group.reduced_axes in ((), axes)
        if group is None or not is_loop or group.shape != source.shape or not _fits(value, group):
            group = self._start(source.shape)
        group.reduced_axes = axes
        self._join(node, group, tuple(ZERO if axis in axes else i for axis, i in enumerate(point)), value)

    def _add_elementwise(self, node: Node) -> None:
        value = element(node, coords(node.shape), self._read)
        if (group := self._latest(value)) is not None:
            for point in self._possible_points(node, group):
                if _fits(placed := element(node, point, self._read), group):
                    return self._join(node, group, point, placed)
        cost = _cost(value)
        if node in self._must_store or cost > _INLINE_COST or (cost > _REPEATABLE_COST and self._reads(node) > 1):
            self._join(node, self._start(node.shape), coords(node.shape), value)

    def _possible_points(self, node: Node, group: Group) -> Iterator[Point]:
        """Ways to line the node up with the group, each of which visits every element once."""
        for arg in node.args if isinstance(node.op, Map) else ():
            if (point := _carried_point(arg, group)) is not None:
                yield point
        if node.shape == group.shape:
            yield coords(node.shape)

    def _reads(self, node: Node) -> int:
        """1 if each element is read once, and more otherwise."""
        count = 0
        for user in self._graph.users[node]:
            if not isinstance(user.op, View):
                count += 1
            else:
                count += self._reads(user) * (2 if user.size.high >= 2 * node.size.high else 1)
        return count

    def _read(self, node: Node, point: Point) -> Expr:
        if node in self._owner or isinstance(node.op, LEAVES):
            return load(node, point)
        if (node, point) not in self._inlined:
            self._inlined[node, point] = element(node, point, self._read)
        return self._inlined[node, point]

    def _latest(self, value: Expr) -> Group | None:
        groups = (self._owner[read.source] for read in loads(value) if read.source in self._owner)
        return max(groups, key=lambda group: group.number, default=None)

    def _start(self, shape: Shape) -> Group:
        self._groups.append(Group(len(self._groups), shape))
        return self._groups[-1]

    def _join(self, node: Node, group: Group, point: Point, value: Expr) -> None:
        self._owner[node], group.points[node], group.values[node] = group, point, value


def _carried_point(node: Node, group: Group) -> Point | None:
    if node in group.points:
        return group.points[node]
    if not isinstance(node.op, View) or node.op.inverse is None:
        return None
    inner = _carried_point(node.args[0], group)
    return None if inner is None else at(node.op.inverse, node.args[0].shape, inner)


def _fits(value: Expr, group: Group) -> bool:
    inside = (read for read in loads(value) if read.source in group.points)
    is_local = all(read.offset is flatten(group.points[read.source], read.source.shape) for read in inside)
    return is_local and len(group.points) < _MOST_MEMBERS


def _cost(value: Expr) -> int:
    return sum(
        COST[part.primitive] if isinstance(part, Apply) else 2 * isinstance(part, Load | Guard) for part in walk(value)
    )
