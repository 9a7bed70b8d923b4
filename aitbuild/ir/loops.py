"""Loops that carry values from step to step. The body's nodes lie in the same graph as all others."""

from collections.abc import Callable, Iterable, Sequence

from aitbuild.ir import views
from aitbuild.ir.graph import Earlier, History, Node, View
from aitbuild.ir.index import Dim, Index


def loop(
    name: str, steps: Index, initial: Sequence[Node], body: Callable[[Index, list[Node]], Sequence[Node]]
) -> list[Node]:
    """Each carried value before the first step and after every step. `body` may use the step in views only."""
    step = Dim(name, 0, max(steps.high - 1, 0))
    earlier = [Node(Earlier(step, number), (x,), (steps + 1, *x.shape), x.dtype) for number, x in enumerate(initial)]
    following = body(step.as_index, [at_step(x, step.as_index) for x in earlier])
    return [Node(History(step, number), (*earlier, *following), x.shape, x.dtype) for number, x in enumerate(earlier)]


def at_step(sequence: Node, step: Index) -> Node:
    return views.reshape(views.narrow(sequence, 0, step, 1), sequence.shape[1:])


def carried(history: Node) -> list[tuple[Node, Node]]:
    """Each of the loop's `Earlier` nodes, with its next value."""
    count = len(history.args) // 2
    return list(zip(history.args[:count], history.args[count:], strict=True))


def bodies(nodes: Iterable[Node]) -> dict[Node, Dim]:
    """The nodes that differ from step to step, in the order given, each with its loop's step."""
    nodes = list(nodes)
    steps = {node.op.step for node in nodes if isinstance(node.op, Earlier)}
    inside: dict[Node, Dim] = {}
    for node in nodes if steps else ():
        found = [x.op.step if isinstance(x.op, Earlier) else inside.get(x) for x in node.args]
        if isinstance(node.op, View):
            found += [atom for value in node.op.source for atom in value.atoms if isinstance(atom, Dim)]
        if (step := next((x for x in found if x in steps), None)) and not isinstance(node.op, History):
            inside[node] = step
    return inside
