"""Puts each anchor's operands in the type and the layout that its kernel reads, and packs a tied weight once."""

from aitbuild.formats.dtypes import DType
from aitbuild.ir import views
from aitbuild.ir.graph import LEAVES, Dequantise, Graph, Matmul, Node, View, rewrite, with_args, with_operands
from aitbuild.ir.quantised import Quantised
from aitbuild.ir.static import static_nodes
from aitbuild.kernels.common.capabilities import Capabilities


def choose_layouts(graph: Graph, machine: Capabilities) -> Graph:
    static = static_nodes(graph)
    tied = _tied_weights(graph, static)
    packed: dict[tuple[Node, DType], Node] = {}
    provenance: dict[Node, Node] = {}

    def lay_out(old: Node, node: Node) -> Node:
        if isinstance(old.op, Dequantise):
            return (
                Quantised.of(old).packed(machine.codes.pack, machine.codes.pack_scales).unpacked(old.shape, old.dtype)
            )
        is_plain_matmul = isinstance(old.op, Matmul) and old not in static and not old.choices
        if is_plain_matmul and (matrix := Quantised.under(old.operand("b"))):
            a = machine.unit(old.dtype).rows_of(node.operand("a"), old.dtype)
            if not isinstance(old.operand("a").base.op, LEAVES):
                provenance[a.base] = old.operand("a").base
            return matrix.packed(machine.codes.pack, machine.codes.pack_scales).multiplying(a, old.dtype)
        if kind := machine.kind_for(node):
            node = kind.lay_out(node, machine)
            for before, after in zip(old.args, node.args, strict=True):
                if before.base not in static and not isinstance(before.base.op, LEAVES):
                    provenance[after.base] = before.base  # a copy joins its producer's kernel, and so its layer
        if isinstance(node.op, Matmul) and (b := packed.get((old.operand("b"), node.dtype))):
            node = with_operands(node, b=b)
        if (matmul := tied.get(old)) is None:
            return node
        operand = matmul.operand("b")
        unpacked = node if operand is old else with_args(operand, (node,))
        b = packed[operand, matmul.dtype] = machine.unit(old.dtype).pack(unpacked, old.dtype)
        return views.view(b, old.shape, operand.op.inverse or ()) if isinstance(operand.op, View) else b

    return rewrite(graph, lay_out, provenance)


def _tied_weights(graph: Graph, static: set[Node]) -> dict[Node, Node]:
    """Weights that a matmul shares with other readers, which will then read its packed copy."""
    tied: dict[Node, Node] = {}
    for node in graph.nodes:
        if isinstance(node.op, Matmul) and (b := node.operand("b")) in static and b.dtype.name == node.dtype.name:
            rearranges = not isinstance(b.op, View) or (b.op.inverse is not None and b.args[0] is b.base)
            if rearranges and not isinstance(b.base.op, Dequantise) and len(graph.users[b.base]) > 1:
                tied.setdefault(b.base, node)
    return tied
