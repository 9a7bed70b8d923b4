"""Lets each anchor's kernel kind replace what it cannot compute, or what other kernels compute better."""

from aitbuild.ir.graph import Graph, Matmul, Node, rewrite
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.passes.precision import Precision


def legalise_anchors(graph: Graph, machine: Capabilities, precision: Precision) -> Graph:
    def legalised(before: Graph, are_matmuls: bool) -> Graph:
        def legalise(old: Node, node: Node) -> Node:
            if isinstance(node.op, Matmul) != are_matmuls or (kind := machine.kind_for(node)) is None:
                return node
            return kind.legalise(node, precision.storage_type(old, before), machine)

        return rewrite(before, legalise)

    return legalised(legalised(graph, are_matmuls=False), are_matmuls=True)  # last, since others turn into them
