"""What fusion makes of a graph: groups of nodes that share a kernel."""

from dataclasses import dataclass, field

from aitbuild.ir.graph import Node, View
from aitbuild.ir.index import Dim, Index
from aitbuild.ir.scalar import Expr
from aitbuild.ir.shapes import Point, Shape, at
from aitbuild.schedule.specs import Partial


@dataclass(frozen=True)
class Loop:
    """Kernels that the host launches once for each step."""

    step: Dim
    steps: Index


@dataclass(eq=False)
class Group:
    """One kernel. It visits each point of `shape`, and its members' expressions are in terms of that point."""

    number: int
    shape: Shape
    loop: Loop | None
    reason: str  # why its first node joined no earlier group
    anchor: Node | None = None  # the node that gives the kernel its skeleton: an anchor, scan, sort or scatter
    operand: Expr | None = None  # what the anchor reads as an expression; for attention, the bias over the scores
    place: Index | None = None  # where a scatter writes
    reduced_axes: tuple[int, ...] = ()
    points: dict[Node, Point] = field(default_factory=dict)  # which element of each member is computed there
    values: dict[Node, Expr] = field(default_factory=dict)  # for a reduction, the value that is reduced
    partials: list[Partial] = field(default_factory=list)

    @property
    def results(self) -> list[Node]:
        own = [self.anchor] if self.anchor is not None and self.anchor not in self.points else []
        return [*own, *self.points, *(partial.target for partial in self.partials)]

    def point_of(self, node: Node) -> Point | None:
        """Which of its elements is at hand, if it is a member or a rearrangement of one."""
        if node in self.points:
            return self.points[node]
        if not isinstance(node.op, View) or node.op.inverse is None:
            return None
        inner = self.point_of(node.args[0])
        return None if inner is None else at(node.op.inverse, node.args[0].shape, inner)


@dataclass
class Fused:
    groups: list[Group] = field(default_factory=list)
    destinations: dict[Node, tuple[Node, Index]] = field(default_factory=dict)  # written into another, at an offset
    aliases: dict[Node, Node] = field(default_factory=dict)  # tensors that take over another's memory
    forebears: dict[Node, Node] = field(default_factory=dict)  # for a node that fusion added, the one that it serves
