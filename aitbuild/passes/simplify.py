"""Merges equal nodes and chains of views, and drops maps that change nothing."""

from aitbuild.ir import views
from aitbuild.ir.graph import Graph, Map, Node, View, rewrite
from aitbuild.ir.scalar import Operand


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, lambda _, node: _simplified(node))


def _simplified(node: Node) -> Node:
    match op := node.op:
        case Map(expr=Operand(number=number)) if node.args[number].dtype == node.dtype:
            return node.args[number]
        case View() if isinstance(node.args[0].op, View):
            return views.view(node.args[0], node.shape, op.source, op.inverse, op.mask, op.fill)
    return node
