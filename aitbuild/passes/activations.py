"""`quantize.activations`: a quantised matmul's rows become codes too, wherever the target is faster for it.

This follows the pass for few rows, whose matmuls wait for memory and would gain nothing.
"""

from aitbuild.ir import ops, views
from aitbuild.ir.activations import rounded_rows, suits
from aitbuild.ir.graph import Graph, Node, QuantisedMatmul, rewrite, with_operands
from aitbuild.ir.index import ZERO, round_up
from aitbuild.ir.quantised import DEPTH_MULTIPLE
from aitbuild.kernels.common.capabilities import Capabilities


def round_activations(graph: Graph, machine: Capabilities, activations: str | None) -> Graph:
    def rounded(_: Node, node: Node) -> Node:
        if not isinstance(node.op, QuantisedMatmul) or not node.op.coding or not activations:
            return node
        is_in_bytes = node.op.coding.format != "int4" and not node.op.coding.group
        if not suits(node.op.coding, activations) or not (is_in_bytes or machine.codes.takes_groups):
            return node
        codes, scales = rounded_rows(node.operand("a"), activations)
        if (margin := round_up(codes.shape[1], DEPTH_MULTIPLE) - codes.shape[1]) is not ZERO:
            padded = ops.copy(views.pad(codes, [(ZERO, ZERO), (ZERO, margin)]))
            codes = views.narrow(padded, 1, 0, codes.shape[1])
        return ops.pointwise(lambda value, scale: value * scale, with_operands(node, a=codes), scales, dtype=node.dtype)

    return rewrite(graph, rounded) if activations else graph
