"""Finds the work that depends on weights alone."""

from aitbuild.ir.graph import Carried, Check, Custom, Graph, Input, Node, State
from aitbuild.ir.index import Dim


def static_nodes(graph: Graph) -> set[Node]:
    """The nodes whose values are the same in every call."""
    static: set[Node] = set()
    for node in graph.nodes:
        is_per_call = isinstance(node.op, Input | State | Carried | Check | Custom)
        if not is_per_call and static.issuperset(node.args) and not _uses_dims(node):
            static.add(node)
    return static


def _uses_dims(node: Node) -> bool:
    return any(isinstance(atom, Dim) for value in (*node.shape, *node.op.indices) for atom in value.atoms)
