"""Splits off the work that depends on weights alone, for the pack step to do once."""

from aitbuild.ir import ops
from aitbuild.ir.elements import ELEMENTWISE
from aitbuild.ir.graph import (
    Graph,
    Node,
    Packed,
    State,
    Unpacked,
    View,
    Weight,
    ancestors,
    rewrite,
)
from aitbuild.ir.static import static_nodes
from aitbuild.kernels.common.capabilities import Capabilities

_FREE_ELEMENTS = 1 << 16  # a constant may outgrow the weights that it is made from by this much


def split_constants(graph: Graph, machine: Capabilities) -> tuple[Graph, Graph]:
    static = static_nodes(graph)
    operands = {operand for node in graph.nodes for operand in machine.stored_operands(node)}
    needed = set(graph.outputs)
    folded = []
    for node in reversed(graph.nodes):
        if node in needed and node in static and (node in operands or _is_worth_storing(node)):
            folded.append(node)
        elif node in needed:
            needed.update(node.args)
    numbers = {node: number for number, node in enumerate(reversed(folded))}

    def leaf(old: Node, node: Node) -> Node:
        return Node(Packed(numbers[old]), (), old.shape, old.dtype) if old in numbers else node

    first_values = (
        ops.copy(Node(Weight(node.op.name), (), node.shape, node.dtype.arithmetic), node.dtype)
        for node in states(graph)
        if isinstance(node.op, State) and not node.op.starts_at_zero
    )
    return rewrite(graph, leaf), Graph((*numbers, *first_values), graph.origins)


def states(graph: Graph) -> list[Node]:
    """Those with a first value come first, in the order in which the recipe ends with those values."""
    found = dict.fromkeys(node.args[0] for node in graph.assignments if isinstance(node.args[0].op, State))
    return sorted(found, key=lambda node: isinstance(node.op, State) and node.op.starts_at_zero)


def _is_worth_storing(node: Node) -> bool:
    """Not so a view, a broadcast, or a mask made from `arange`: kernels compute those faster than they load them."""
    if not isinstance(node.op, ELEMENTWISE):
        return True
    if isinstance(node.op, View | Unpacked):
        return False
    weights = sum(int(source.size) for source in ancestors([node]) if isinstance(source.op, Weight))
    return weights > 0 and int(node.size) <= 2 * weights + _FREE_ELEMENTS
