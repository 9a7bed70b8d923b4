"""Loops that carry values from step to step.

A loop's body is a region of the same graph as all other nodes, so every pass applies to it. Each node knows its region.
One that is the same in every step lies outside, and so is computed once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir import views
from aitbuild.ir.graph import Carried, Final, Graph, Loop, Node, Region, Stacked
from aitbuild.ir.index import Index

# Takes the region and the carried values. Gives their next values, and the values to collect.
Body = Callable[[Region, list[Node]], tuple[Sequence[Node], Sequence[Node]]]


@dataclass(frozen=True)
class Parts:
    """The arguments of a `Loop` node."""

    region: Region
    carried: Sequence[Node]
    following: Sequence[Node]
    collected: Sequence[Node]

    @staticmethod
    def of(loop: Node) -> "Parts":
        assert isinstance(loop.op, Loop)
        count = loop.op.carried
        return Parts(loop.op.region, loop.args[:count], loop.args[count : 2 * count], loop.args[2 * count :])

    def as_node(self) -> Node:
        args = (*self.carried, *self.following, *self.collected)
        return Node(Loop(self.region, len(self.carried)), args, (), FLOAT32)


def loop(
    name: str, steps: Index, initial: Sequence[Node], body: Body, parent: Region | None = None
) -> tuple[list[Node], list[Node]]:
    """Gives each carried value after the last step, and each collected value at every step."""
    region = Region(name, 0, max(steps.high - 1, 0), steps, parent, False)
    carried = [Node(Carried(region, number), (x,), x.shape, x.dtype) for number, x in enumerate(initial)]
    following, collected = body(region, carried)
    node = Parts(region, carried, following, collected).as_node()
    stacked = [Node(Stacked(number), (node,), (steps, *x.shape), x.dtype) for number, x in enumerate(collected)]
    return [final(node, number) for number in range(len(carried))], stacked


def final(loop: Node, number: int) -> Node:
    carried = loop.args[number]
    return Node(Final(number), (loop,), carried.shape, carried.dtype)


def at_step(sequence: Node, step: Index) -> Node:
    return views.reshape(views.narrow(sequence, 0, step, 1), sequence.shape[1:])


def nodes_by_region(graph: Graph) -> dict[Region | None, list[Node]]:
    """In the graph's order. A loop's own node lies in the region around its body."""
    found: dict[Region | None, list[Node]] = {None: []}
    for node in graph.nodes:
        found.setdefault(node.region, []).append(node)
    return found


def regions_around(node: Node) -> tuple[Region, ...]:
    return node.region.chain if node.region else ()
