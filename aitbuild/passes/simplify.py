"""Merges equal nodes and chains of views, drops maps that change nothing, and counts without a scan where it can."""

from functools import cache

from aitbuild.formats.dtypes import FLOAT32, INT64
from aitbuild.ir import ops, views
from aitbuild.ir.elements import ELEMENTWISE, element, load
from aitbuild.ir.graph import Graph, Map, Node, Scan, View, rewrite, with_args
from aitbuild.ir.scalar import Const, Expr, Operand, from_index
from aitbuild.ir.shapes import Point, coords

_COPY = Map(Operand(FLOAT32, 0))


def simplify(graph: Graph) -> Graph:
    return rewrite(graph, lambda _, node: _simplified(node))


def read_halves_directly(graph: Graph) -> Graph:
    """A map computes in float32 in any case. An epilogue would otherwise store `x.float()` for it, beside `x`."""

    def narrow(arg: Node) -> Node:
        return arg.args[0] if arg.op is _COPY and arg.dtype == FLOAT32 and arg.args[0].dtype.is_half else arg

    def read(_: Node, node: Node) -> Node:
        return with_args(node, tuple(map(narrow, node.args))) if isinstance(node.op, Map) else node

    return rewrite(graph, read) if any(narrow(node) is not node for node in graph.nodes) else graph


def _simplified(node: Node) -> Node:
    match op := node.op:
        case Map(expr=Operand(number=number)) if node.args[number].dtype == node.dtype:
            return node.args[number]
        case View() if isinstance(node.args[0].op, View):
            return views.view(node.args[0], node.shape, op.source, op.inverse, op.mask, op.fill)
        # Decoders find their positions and the starts of packed sequences so, and their masks then need no loads.
        case Scan(kind="sum") if node.dtype == INT64 and isinstance(step := _any_element(node.args[0]), Const):
            return ops.generate(node.shape, from_index(coords(node.shape)[op.axis] + 1) * step, INT64)
    return node


def _any_element(integers: Node) -> Expr:
    @cache
    def read(node: Node, point: Point) -> Expr:
        is_inlined = isinstance(node.op, ELEMENTWISE) and node.dtype.kind != "float"
        return element(node, point, read) if is_inlined else load(node, point)

    return read(integers, coords(integers.shape))
