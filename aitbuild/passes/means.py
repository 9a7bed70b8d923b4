"""Gives a model's own `x - x.mean()` the correction that the norms have: see `composites.centred`."""

from aitbuild.ir import composites, ops, views
from aitbuild.ir.graph import Graph, Map, Node, Reduce, rewrite
from aitbuild.ir.scalar import Operand


def correct_means(graph: Graph) -> Graph:
    def correct(old: Node, node: Node) -> Node:
        axes = _axes_of_centring(node)
        if axes is None or any(reader.op is Reduce("sum", axes) for reader in graph.readers(old)):
            return node  # a norm's own deviations are summed, which is their correction
        return ops.stored_as(composites.centred(node.args[0], axes), node.dtype)

    return rewrite(graph, correct)


def _axes_of_centring(node: Node) -> tuple[int, ...] | None:
    first, second = (Operand(node.dtype.arithmetic, number) for number in range(2))
    if node.dtype.kind != "float" or node.op is not Map(first - second):
        return None
    x, centre = node.args[0], node.args[1].base
    if not isinstance(centre.op, Map) or len(centre.args) != 1:
        return None
    total = centre.args[0]
    if not isinstance(total.op, Reduce) or total.op.kind != "sum" or total.args[0] is not x:
        return None
    is_mean = centre.op is composites.mean(x, total.op.axes).op
    return total.op.axes if is_mean and node.args[1].op is views.broadcast(centre, x.shape).op else None
