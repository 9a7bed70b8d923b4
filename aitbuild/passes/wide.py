"""The values that `precision` must leave in float32, because a half type would lose what matters in them.

Activations have a small relative error wherever they are rounded. Angles, coordinates and positions need a small
absolute one, and masks are too large for float16.
"""

import math
from collections.abc import Container, Iterator

from aitbuild.formats.dtypes import LARGE
from aitbuild.ir.elements import ELEMENTWISE
from aitbuild.ir.graph import (
    Attention,
    Convolution,
    Gather,
    Graph,
    Input,
    Map,
    Matmul,
    Node,
    Reduce,
    Scatter,
    Sort,
    State,
    Suppress,
    Weight,
    ancestors,
)
from aitbuild.ir.scalar import Apply, Bits, Cast, Const, Expr, Operand, walk
from aitbuild.ir.sensitivity import ROUNDINGS

_PERIODIC = ("sin", "cos", "tan", *ROUNDINGS)
_KEEPING_SIZE = ("add", "sub", "neg", "abs", "where", "minimum", "maximum")
_SHALLOW = 16  # a matmul with no more terms than this is an outer product or a change of coordinates


def wide_nodes(graph: Graph, static: Container[Node], large_weights: Container[str]) -> set[Node]:
    return _angles(graph, static) | _large_values(graph, static, large_weights) | _keys(graph)


def _keys(graph: Graph) -> set[Node]:
    """What is computed in order to be sorted, and its sorted copy. Rounding it would make ties."""
    keys = {node.args[0].base for node in graph.nodes if isinstance(node.op, Sort)}
    computed = {key for key in keys if isinstance(key.op, Map)}
    return computed | {reader for key in computed for reader in graph.readers(key) if isinstance(reader.op, Gather)}


def _angles(graph: Graph, static: Container[Node]) -> set[Node]:
    """What goes into a periodic function or a rounding, back to the activations that it is made from."""
    activations: set[Node] = set()  # the nodes that follow from a deep matmul, and so are inexact already
    for node in graph.nodes:
        if node not in static and (_is_deep(node) or not activations.isdisjoint(node.args)):
            activations.add(node)

    wide: set[Node] = set()
    wanted: set[Node] = set()  # by a reader that needs every bit
    for node in reversed(graph.nodes):
        is_for_angles_alone = all(user in wide or node in _periodic_operands(user) for user in graph.users[node])
        is_first_layer = not isinstance(node.op, Attention) and activations.isdisjoint(node.args)
        is_worth_it = (node not in activations or is_for_angles_alone) and (not _is_deep(node) or is_first_layer)
        if node in wanted and node.dtype.kind == "float" and is_worth_it:
            wide.add(node)
            wanted.update(node.args)
        wanted.update(_periodic_operands(node))
    return wide


def _periodic_operands(node: Node) -> list[Node]:
    def is_periodic(expr: Expr) -> bool:
        if isinstance(expr, Cast | Bits):
            return expr.target.kind == "int" and expr.value.dtype.kind == "float"
        return isinstance(expr, Apply) and expr.primitive in _PERIODIC

    if isinstance(node.op, Suppress):
        return [node.operand("boxes"), node.operand("threshold")]
    parts = filter(is_periodic, walk(node.op.expr)) if isinstance(node.op, Map) else ()
    return [node.args[leaf.number] for leaf in walk(*parts) if isinstance(leaf, Operand)]


def _is_deep(node: Node) -> bool:
    if isinstance(node.op, Matmul | Convolution):
        return node.args[1].shape[-2].high > _SHALLOW
    return isinstance(node.op, Attention)


def _large_values(graph: Graph, static: Container[Node], large_weights: Container[str]) -> set[Node]:
    """Positions and masks, and the sums and multiples of them."""
    scores = _scores(graph)
    large: set[Node] = set()

    def is_large(expr: Expr, node: Node) -> bool:
        match expr:
            case Const():
                return expr.dtype.kind == "float" and LARGE <= abs(expr.value) < math.inf
            case Operand():
                return node.args[expr.number] in large
            case Cast() if expr.value.dtype.kind != "float":
                return expr.value.dtype.size >= 2
            case Cast():
                return is_large(expr.value, node)
            case Apply(primitive="mul" | "div", args=(first, second)):
                pairs = [(first, second), (second, first)] if expr.primitive == "mul" else [(first, second)]
                return any(is_large(x, node) and is_factor(by, node) for x, by in pairs)
            case Apply() if expr.primitive in _KEEPING_SIZE:
                return any(is_large(arg, node) for arg in expr.args if arg.dtype.kind == "float")
        return False

    def is_factor(expr: Expr, node: Node) -> bool:
        """Not so an activation that a mask of zeros and ones multiplies."""
        operands = [node.args[leaf.number] for leaf in walk(expr) if isinstance(leaf, Operand)]
        is_scaling = all(x in static or x in large or x.dtype.kind != "float" for x in operands)
        return is_scaling or node in scores

    for node in (node for node in graph.nodes if node.dtype.kind == "float"):
        match op := node.op:
            case Map():
                holds = is_large(op.expr, node)
            case Weight():
                holds = op.name in large_weights
            case Input() | State():
                holds = node in scores  # it may be a mask
            case Matmul() | Convolution():
                has_large_weights = any(x in large and _has_weights(x) for x in node.args if x in static)
                holds = has_large_weights or (not _is_deep(node) and not large.isdisjoint(node.args))
            case Attention():
                holds = False
            case _:
                fill = getattr(op, "fill", None)
                holds = not large.isdisjoint(node.args) or (fill is not None and is_large(fill, node))
        if holds:
            large.add(node)
    return large


def _has_weights(constant: Node) -> bool:
    return any(isinstance(node.op, Weight) for node in ancestors([constant]))


def _scores(graph: Graph) -> set[Node]:
    """What a softmax or an attention's bias is made from, element by element."""
    scores: set[Node] = set()
    for node in reversed(graph.nodes):
        if isinstance(node.op, Attention):
            scores.add(node.args[3])
        elif isinstance(node.op, Reduce) and node.op.kind == "max" and _is_peak_of_softmax(node, graph):
            scores.add(node.args[0])
        elif node in scores and isinstance(node.op, (*ELEMENTWISE, Scatter)):
            scores.update(node.args)
    return scores


def _is_peak_of_softmax(peak: Node, graph: Graph) -> bool:
    readers = list(graph.readers(peak))
    nearby = [*readers, *(later for reader in readers for later in graph.readers(reader))]
    return any(primitive == "exp" for node in nearby for primitive in _primitives(node))


def _primitives(node: Node) -> Iterator[str]:
    return (x.primitive for x in walk(node.op.expr) if isinstance(x, Apply)) if isinstance(node.op, Map) else iter(())
