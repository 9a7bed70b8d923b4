"""Turns a product of bytes that is only read as floats, as in `torch._int_mm(a, b).float()`, into one of floats.

Its weights can then stay codes, as those of any float matmul can.
"""

from aitbuild.formats.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Graph, Map, Matmul, Node, View, is_same, rewrite
from aitbuild.ir.scalar import Operand, cast
from aitbuild.ir.static import static_nodes

_MINUS = Map(Operand(INT32, 0) - Operand(INT32, 1))
_UNSIGNED_ZERO = 128


def with_float_products(graph: Graph) -> Graph:
    graph = _with_signed_rows(graph)
    static = static_nodes(graph)

    def converted(old: Node, node: Node) -> Node:
        is_conversion = isinstance(node.op, Map) and len(node.args) == 1 and node.dtype.arithmetic == FLOAT32
        if not is_conversion or not _is_product(old.args[0].base, INT8, static):
            return node
        if node.op not in (ops.copy(node.args[0], node.dtype).op, Map(cast(Operand(INT32, 0), node.dtype))):
            return node
        return ops.stored_as(floats(node.args[0]), node.dtype)

    def floats(node: Node) -> Node:
        if isinstance(node.op, View):
            return Node(node.op, (floats(node.args[0]),), node.shape, FLOAT32)
        return ops.matmul(*(ops.copy(x.args[0], FLOAT32) for x in node.args))

    return rewrite(graph, converted) if any(_is_product(node, INT8, static) for node in graph.nodes) else graph


def _with_signed_rows(graph: Graph) -> Graph:
    """`a @ b - b.sum(0) * 128` is `(a - 128) @ b`. torchao writes the first on a CPU with VNNI, which wants uint8."""
    static = static_nodes(graph)

    def signed(old: Node, node: Node) -> Node:
        if old.op is not _MINUS or not _is_product(old.args[0], UINT8, static):
            return node
        (a, b), subtracted = node.args[0].args, node.args[1]
        correction = ops.pointwise(lambda total: total * _UNSIGNED_ZERO, ops.reduce("sum", b, [0]))
        if not is_same(subtracted, views.broadcast(correction, node.shape)):
            return node
        rows = ops.pointwise(lambda value: value - _UNSIGNED_ZERO, a, dtype=INT8)
        return ops.matmul(ops.copy(rows, INT32), b)

    return rewrite(graph, signed) if any(_is_product(node, UINT8, static) for node in graph.nodes) else graph


def _is_product(node: Node, row_type: DType, static: set[Node]) -> bool:
    """Whether it multiplies rows of that type by constant int8 weights."""
    if not isinstance(node.op, Matmul) or node.dtype != INT32 or node.operand("b") not in static:
        return False
    return [x.op for x in node.args] == [Map(cast(Operand(dtype, 0), INT32)) for dtype in (row_type, INT8)]
