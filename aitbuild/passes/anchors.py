"""Replaces the anchors that a target has no kernel for, or a better one, with their definitions."""

from aitbuild.formats.dtypes import FLOAT32, DType
from aitbuild.ir import composites, ops, views
from aitbuild.ir.convolution import convolution_by_patches, with_last_axis_in_channels
from aitbuild.ir.graph import Attention, Convolution, Graph, Matmul, Node, Slide, rewrite
from aitbuild.ir.index import ONE, ZERO, Index, ceil_div, combine, const, is_multiple, is_nonnegative
from aitbuild.manifest.target import CudaTarget, Target
from aitbuild.passes.layout import row_alignment
from aitbuild.passes.precision import Precision

LARGEST_HEAD = 256
_SHORTEST_RUN = 8  # of channels that a convolution's kernel copies at once


def decompose_anchors(graph: Graph, target: Target, precision: Precision) -> Graph:
    def into_matmuls(old: Node, node: Node) -> Node:
        if isinstance(node.op, Convolution):
            has_kernel = _has_kernel(node) and node.args[0].shape[-1].is_const
            is_too_deep = node.args[1].shape[-2].high > _deepest(target, precision.storage_type(old, graph))
            if not has_kernel or is_too_deep or _is_plain_matmul(node, node.op):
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

    def matmul(old: Node, node: Node) -> Node:
        if not isinstance(node.op, Matmul):
            return node
        a, b = node.args
        if not _has_kernel(node):
            return composites.matmul_in_primitives(a, b)
        if not is_nonnegative(a.shape[-1] - 1):  # a main loop takes at least one step
            node = ops.matmul(*_deeper(a, b, ONE))
        deepest = _deepest(target, precision.storage_type(old, decomposed))
        return _in_stretches(a, b, deepest // 4, node) if a.shape[-1].high > deepest else node

    decomposed = rewrite(graph, into_matmuls)
    return rewrite(decomposed, matmul)


def _deepest(target: Target, dtype: DType) -> int:
    """The most terms that one accumulator may take before its rounding errors show. A CPU's kernel sums in blocks."""
    if target.kind == "cpu":
        return 1 << 18
    return 1 << 16 if dtype.is_half else 1 << 14


def _in_stretches(a: Node, b: Node, longest: int, result: Node) -> Node:
    """A batch of shorter products, and then their sum."""
    depth = combine("max", a.shape[-1], ONE)
    count, length = ceil_div(depth, longest), combine("min", depth, const(longest))
    a, b = _deeper(a, b, count * length - a.shape[-1])
    left = views.transpose(views.reshape(a, (*a.shape[:-1], count, length)), -3, -2)
    right = views.reshape(b, (*b.shape[:-2], count, length, b.shape[-1]))
    products = ops.copy(ops.matmul(left, right), FLOAT32)
    return views.reshape(ops.stored_as(ops.reduce("sum", products, [products.rank - 3]), result.dtype), result.shape)


def _deeper(a: Node, b: Node, zeros: Index) -> tuple[Node, Node]:
    same, longer = [(ZERO, ZERO)] * (a.rank - 1), (ZERO, zeros)
    return views.pad(a, [*same, longer]), views.pad(b, [*same[1:], longer, same[0]])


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
