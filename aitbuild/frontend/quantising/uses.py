"""Finds the matrices that a graph only multiplies by or looks rows up in, and puts quantised ones in their places."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from aitbuild.frontend.quantising.matrix import LEAST_DEPTH, Matrix
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Dequantise, Gather, Graph, Map, Matmul, Node, View, rewrite, with_operands
from aitbuild.ir.quantised import first_output
from aitbuild.ir.scalar import Cast, Expr, Operand


@dataclass(frozen=True)
class Use:
    depth_axis: int  # along which matmuls sum; an embedding's is 1
    matmuls: tuple[Node, ...]
    lookups: tuple[Node, ...]


def use_of(matrix: Node, graph: Graph, static: set[Node]) -> Use | None:
    """None if it is also read in some other way, which may need every bit, or if it is too small."""
    if matrix.rank != 2 or matrix.dtype.kind != "float" or matrix.dtype.size > 4 or matrix in graph.outputs:
        return None
    axes, matmuls, lookups = {0, 1}, [], []
    for reader, operand in _readers(matrix, matrix, graph):
        if reader in static:
            return None
        if isinstance(reader.op, Matmul) and reader.operand("a").base not in static:
            axes &= {axis for axis in (0, 1) if first_output(operand, axis) is not None}
            matmuls.append(reader)
        elif isinstance(reader.op, Gather) and operand is matrix and reader.op.axes[0] is None:
            axes &= {1}
            lookups.append(reader)
        else:
            return None
    if not axes or not (matmuls or lookups) or int(matrix.shape[max(axes)]) < LEAST_DEPTH:
        return None
    return Use(max(axes), tuple(matmuls), tuple(lookups))


def with_matrices(graph: Graph, matrices: Mapping[Node, tuple[str, Matrix, Use]]) -> Graph:
    """Each of those nodes becomes a matrix of that name."""
    made = {node: matrix.nodes(name, node.dtype) for node, (name, matrix, _) in matrices.items()}
    orders = {x: order for node, (_, order) in made.items() if order for x in matrices[node][2].matmuls}

    def replaced(old: Node, node: Node) -> Node:
        if old in made:
            return made[old][0] if matrices[old][2].depth_axis else views.transpose(made[old][0])
        if old in orders:
            a = node.operand("a")
            return with_operands(node, a=ops.gather(a, a.shape, [0, orders[old]], wraps=False))
        if _is_conversion(node) and isinstance(node.args[0].base.op, Dequantise):
            return _retyped(node.args[0], node)
        return node

    return rewrite(graph, replaced)


def _readers(node: Node, as_view: Node, graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Through views and conversions. Each comes with what it reads, as a view of the matrix."""
    for user in graph.users[node]:
        if user in graph.outputs and isinstance(user.op, View | Map):
            yield user, as_view
        elif isinstance(user.op, View):
            yield from _readers(user, Node(user.op, (as_view,), user.shape, as_view.dtype), graph)
        elif _is_conversion(user):
            yield from _readers(user, as_view, graph)
        else:
            yield user, as_view


def _is_conversion(node: Node) -> bool:
    """From one float type to another, as under autocast."""

    def only_converts(expr: Expr) -> bool:
        if isinstance(expr, Cast):
            return expr.target.kind == "float" and 2 <= expr.target.size <= 4 and only_converts(expr.value)
        return isinstance(expr, Operand)

    return (
        isinstance(node.op, Map) and len(node.args) == 1 and node.dtype.size in (2, 4) and only_converts(node.op.expr)
    )


def _retyped(node: Node, like: Node) -> Node:
    args = (_retyped(node.args[0], like),) if isinstance(node.op, View) else node.args
    return Node(node.op, args, node.shape, like.dtype)
