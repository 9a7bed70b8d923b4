"""Replaces the anchors that a target has no kernel for with their definitions."""

from aitbuild.dtypes import FLOAT32, DType
from aitbuild.ir import composites
from aitbuild.ir.graph import Attention, Graph, Matmul, Node, rewrite
from aitbuild.ir.index import ZERO
from aitbuild.manifest.target import CudaTarget, Target
from aitbuild.passes.precision import storage_type

LARGEST_HEAD = 256


def decompose_anchors(graph: Graph, target: Target, precision: DType | None) -> Graph:
    def attention(_: Node, node: Node) -> Node:
        if not isinstance(node.op, Attention):
            return node
        query, key, value, bias = node.args
        heads_fit = all(x.shape[-1].is_const and int(x.shape[-1]) <= LARGEST_HEAD for x in (key, value))
        types_fit = not isinstance(target, CudaTarget) or storage_type(node.dtype, precision).is_half
        if _has_kernel(node) and heads_fit and types_fit:
            return node
        return composites.attention_in_matmuls(query, key, value, bias, node.op.scale)

    def matmul(_: Node, node: Node) -> Node:
        return (
            composites.matmul_in_primitives(*node.args)
            if isinstance(node.op, Matmul) and not _has_kernel(node)
            else node
        )

    return rewrite(rewrite(graph, attention), matmul)


def _has_kernel(node: Node) -> bool:
    return node.dtype.arithmetic == FLOAT32 and all(arg.size is not ZERO for arg in node.args)
