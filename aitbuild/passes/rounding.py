"""Rounds a half value where its last bits decide something.

A kernel keeps the values that it fuses in float32, which is more exact than eager. That is harmless until a value is
tested, or is compared with a copy of itself that went through memory.
"""

from collections.abc import Container

from aitbuild.ir import ops
from aitbuild.ir.elements import ELEMENTWISE
from aitbuild.ir.graph import ANCHORS, Concat, Gather, Graph, Map, Node, Reduce, Scan, Scatter, Sort, View, rewrite
from aitbuild.ir.scalar import COMPARISONS, Apply, Cast, Const, Expr, Operand, cast, walk
from aitbuild.ir.sensitivity import ROUNDINGS, comparisons_jump

_CHOICES = ("where", "minimum", "maximum", "neg", "abs")


def round_what_is_tested(graph: Graph, wide_origins: Container[int]) -> Graph:
    """In a model's own half types: every operator that leads up to a test rounds its result, as it does in eager."""
    exact: set[Node] = set()  # which must have eager's value
    rounded: set[Node] = set()
    for node in reversed(graph.nodes):
        goes_on = node in exact and isinstance(node.op, (*ELEMENTWISE, Reduce))
        for arg in node.args if goes_on else _tested_operands(node):
            is_inside_an_operator = graph.origins.get(arg) == graph.origins.get(node) and not isinstance(arg.op, View)
            if arg.dtype.is_half or (is_inside_an_operator and arg.dtype.kind == "float") or not goes_on:
                exact.add(arg)
            if arg.dtype.is_half and (not is_inside_an_operator or isinstance(node.op, View)):
                rounded.add(arg)
    return _with_rounding(graph, {node for node in rounded if graph.origins.get(node, -1) not in wide_origins})


def round_what_is_copied(graph: Graph) -> Graph:
    """A node has one value for all its readers, also when one of them passes it on through memory."""

    def is_copied(node: Node) -> bool:
        readers = set(graph.readers(node))
        return len(readers) > 1 and any(_passes_on(reader, graph) for reader in readers)

    return _with_rounding(graph, {node for node in graph.nodes if node.dtype.is_half and is_copied(node)})


def _tested_operands(node: Node) -> list[Node]:
    def is_step(expr: Expr) -> bool:
        if isinstance(expr, Cast):
            return expr.target.kind != "float"
        if isinstance(expr, Apply) and expr.primitive in COMPARISONS:
            return comparisons_jump(node)
        return isinstance(expr, Apply) and expr.primitive in ROUNDINGS

    if isinstance(node.op, Sort):
        return list(node.args)
    steps = filter(is_step, walk(node.op.expr)) if isinstance(node.op, Map) else ()
    operands = [node.args[leaf.number] for leaf in walk(*steps) if isinstance(leaf, Operand)]
    return [operand for operand in operands if operand.dtype.kind == "float"]


def _passes_on(reader: Node, graph: Graph) -> bool:
    """Whether it copies some of its operand's elements into a half tensor."""
    if isinstance(reader.op, Reduce | Scan):
        return reader.op.kind in ("max", "min") and any(_passes_on(x, graph) for x in graph.readers(reader))
    if isinstance(reader.op, Map):
        return reader.dtype.is_half and _is_choice(reader.op.expr)
    return reader.dtype.is_half and isinstance(reader.op, Concat | Gather | Scatter)


def _is_choice(expr: Expr) -> bool:
    if isinstance(expr, Apply):
        return expr.primitive in _CHOICES and all(_is_choice(x) for x in expr.args if x.dtype.kind == "float")
    return _is_choice(expr.value) if isinstance(expr, Cast) else isinstance(expr, Operand | Const)


def _with_rounding(graph: Graph, nodes: set[Node]) -> Graph:
    def round_node(old: Node, node: Node) -> Node:
        if old not in nodes or not isinstance(node.op, (Map, Concat, Gather, *ANCHORS)):
            return node  # its elements come from memory, or are those of its argument
        if not isinstance(node.op, Map):
            return ops.pointwise(lambda value: cast(value, node.dtype), node, dtype=node.dtype)
        is_rounded = isinstance(node.op.expr, Cast) and node.op.expr.target == node.dtype
        return node if is_rounded else Node(Map(cast(node.op.expr, node.dtype)), node.args, node.shape, node.dtype)

    return rewrite(graph, round_node) if nodes else graph
