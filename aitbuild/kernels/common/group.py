"""Nodes that share a kernel, as fusion has grouped them."""

from dataclasses import dataclass, field

from aitbuild.ir.graph import Node, Region, View
from aitbuild.ir.index import Index
from aitbuild.ir.scalar import Expr
from aitbuild.ir.shapes import Point, Shape, at
from aitbuild.kernels.common.spec import Partial, Spec


@dataclass(frozen=True)
class Placed:
    """A scatter that an epilogue carries out."""

    node: Node
    place: Index
    update: Expr


@dataclass(eq=False)
class Group:
    """One kernel. It visits each point of `shape`, and its members' expressions are in terms of that point."""

    number: int
    kind: type[Spec]
    shape: Shape
    region: Region | None  # the loop that launches it
    reason: str  # why its first node joined no earlier group
    anchor: Node | None = None  # the node that gives the kernel its skeleton: an anchor, scan, sort or scatter
    prologues: dict[str, Expr] = field(default_factory=dict)  # the anchor's operands that are not in memory, by name
    place: Index | None = None  # where a scatter writes
    reduced_axes: tuple[int, ...] = ()
    points: dict[Node, Point] = field(default_factory=dict)  # which element of each member is computed there
    values: dict[Node, Expr] = field(default_factory=dict)  # for a reduction, the value that is reduced
    partials: list[Partial] = field(default_factory=list)
    scatters: list[Placed] = field(default_factory=list)
    pair_distance: int = 0  # between two columns whose results its epilogue has together: see schedule/pairs.py

    @property
    def results(self) -> list[Node]:
        own = [self.anchor] if self.anchor is not None and self.anchor not in self.points else []
        return [*own, *self.points, *(x.target for x in self.partials), *(x.node for x in self.scatters)]

    def point_of(self, node: Node) -> Point | None:
        """Which of its elements is at hand, if it is a member or a rearrangement of one."""
        if node in self.points:
            return self.points[node]
        if not isinstance(node.op, View) or node.op.inverse is None:
            return None
        inner = self.point_of(node.args[0])
        return None if inner is None else at(node.op.inverse, node.args[0].shape, inner)
