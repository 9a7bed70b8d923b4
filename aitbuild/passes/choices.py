"""Lets matmuls and attention read gathered matrices in their table, so that none is copied."""

from aitbuild.ir import views
from aitbuild.ir.choosing import choosing
from aitbuild.ir.graph import Attention, Gather, Graph, Matmul, Node, rewrite
from aitbuild.ir.static import static_nodes
from aitbuild.kernels.common.capabilities import Capabilities

_LEAST_ELEMENTS = 64  # of a matrix that is worth a choice


def choose_in_place(graph: Graph, machine: Capabilities) -> Graph:
    static = static_nodes(graph)

    def in_place(anchor: Node, names: tuple[str, ...], is_constant: bool) -> Node | None:
        """A table that is no constant must lie as the kernel reads it, since copying it whole would cost more."""
        *_, rows, columns = anchor.operand(names[0]).shape
        kind = machine.kind_for(anchor)
        if kind is None or (rows * columns).high < _LEAST_ELEMENTS or (found := choosing(anchor, names)) is None:
            return None
        laid_out = kind.lay_out(found, machine)
        return found if is_constant or all(laid_out.operand(x) is found.operand(x) for x in names) else None

    def is_from_constant(operand: Node) -> bool:
        return isinstance(operand.base.op, Gather) and operand.base.args[0] in static and operand not in static

    def choose(old: Node, node: Node) -> Node:
        if isinstance(node.op, Attention):
            return in_place(node, ("key", "value"), is_constant=False) or node
        if isinstance(node.op, Matmul) and is_from_constant(old.operand("b")):
            return in_place(node, ("b",), is_constant=True) or node
        if isinstance(node.op, Matmul) and is_from_constant(old.operand("a")):
            shape = (*node.shape[:-2], node.shape[-1], node.shape[-2])
            mirrored = Node(node.op, tuple(map(views.transpose, reversed(node.args))), shape, node.dtype)
            return views.transpose(found) if (found := in_place(mirrored, ("b",), is_constant=True)) else node
        return node

    return rewrite(graph, choose) if any(isinstance(node.op, Gather) for node in graph.nodes) else graph
