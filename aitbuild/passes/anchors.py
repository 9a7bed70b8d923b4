"""Replaces the anchors that a target has no kernel for, or a better one, with their definitions."""

from aitbuild.dtypes import FLOAT32
from aitbuild.ir import composites, ops, views
from aitbuild.ir.convolution import convolution_by_patches, with_last_axis_in_channels
from aitbuild.ir.graph import Attention, Convolution, Graph, Matmul, Node, Slide, rewrite
from aitbuild.ir.index import ONE, ZERO, is_multiple, is_nonnegative
from aitbuild.manifest.target import CudaTarget, Target
from aitbuild.passes.layout import row_alignment
from aitbuild.passes.precision import Precision

LARGEST_HEAD = 256
_SHORTEST_RUN = 8  # of channels that a convolution's kernel copies at once


def decompose_anchors(graph: Graph, target: Target, precision: Precision) -> Graph:
    def into_matmuls(old: Node, node: Node) -> Node:
        if isinstance(node.op, Convolution):
            has_kernel = _has_kernel(node) and node.args[0].shape[-1].is_const
            if not has_kernel or _is_plain_matmul(node, node.op):
                return convolution_by_patches(node)
            is_mostly_padding = 2 * int(node.args[0].shape[-1]) <= row_alignment(
                target, precision.storage_type(old, graph)
            )
            return with_last_axis_in_channels(node) if is_mostly_padding and not node.op.is_depthwise else node
        if not isinstance(node.op, Attention):
            return node
        query, key, value, bias = node.args
        heads_fit = all(x.shape[-1].is_const and int(x.shape[-1]) <= LARGEST_HEAD for x in (key, value))
        types_fit = not isinstance(target, CudaTarget) or precision.storage_type(old, graph).is_half
        if _has_kernel(node) and heads_fit and types_fit and is_nonnegative(key.shape[-2] - 1):
            return node
        return composites.attention_in_matmuls(query, key, value, bias, node.op.scale)

    def matmul(_: Node, node: Node) -> Node:
        if not isinstance(node.op, Matmul):
            return node
        a, b = node.args
        if not _has_kernel(node):
            return composites.matmul_in_primitives(a, b)
        if is_nonnegative(a.shape[-1] - 1):
            return node
        same, longer = [(ZERO, ZERO)] * (node.rank - 1), (ZERO, ONE)  # a main loop takes at least one step
        return ops.matmul(views.pad(a, [*same, longer]), views.pad(b, [*same[1:], longer, same[0]]))

    return rewrite(rewrite(graph, into_matmuls), matmul)


def _has_kernel(node: Node) -> bool:
    return node.dtype.arithmetic == FLOAT32 and all(arg.size is not ZERO for arg in node.args)


def _is_plain_matmul(node: Node, op: Convolution) -> bool:
    """Its patches are the image itself; or they do not overlap, and the image would be copied in any case."""
    if op.is_depthwise:
        return False
    if all(slide is Slide(1, 1, 0, 1) for slide in op.slides):
        return True
    is_apart = all(slide.size <= slide.stride for slide in op.slides)
    return is_apart and not is_multiple(node.args[0].shape[-1], _SHORTEST_RUN)
