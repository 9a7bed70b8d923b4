"""Where a graph turns a rounding error into a large difference: at a threshold, in an ordering, or near a pole."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from aitbuild.ir.graph import ANCHORS, LEAVES, Graph, Map, Node, Reduce, Scan, Sort, State, Suppress, View
from aitbuild.ir.scalar import Apply, Bits, Cast, Const, Expr, Operand, coords_of, walk
from aitbuild.ir.shapes import coords

ROUNDINGS = ("floor", "ceil", "trunc", "round", "remainder", "fmod", "div_floor")
_POLES = ("log", "sqrt", "rsqrt", "tan", "acos", "asin", "acosh", "atanh")
_EXACT = ("neg", "abs", "minimum", "maximum", "where", "floor", "ceil", "trunc", "round", "copysign")


@dataclass(frozen=True)
class Use:
    kind: Literal["threshold", "ordering", "pole"]
    axes: tuple[int, ...] = ()  # along which the tensor is ordered
    sign: int = 1  # the two sides of a comparison have opposite ones


@dataclass(frozen=True)
class Edge:
    source: Node  # a tensor with rounding errors
    reader: Node
    use: Use


def edges_of(graph: Graph) -> list[Edge]:
    inexact = _inexact(graph)
    edges = []
    for node in graph.nodes:
        if isinstance(node.op, Suppress):  # overlaps are rounded, whatever the boxes are
            edges.append(Edge(node.operand("threshold").base, node, Use("threshold")))
        uses = [(operand, use) for operand, use in _uses_at(node) if operand in inexact]
        for operand, use in uses:
            sign = use.sign if len(uses) > 1 else 1  # so that moves along a chain add up, and do not cancel
            edges.append(Edge(operand.base, node, Use(use.kind, _axes_in_base(operand, use.axes), sign)))
    return edges


def following(graph: Graph, sources: set[Node]) -> set[Node]:
    """The sources, and all that is computed from them in this call or a later one."""
    found = set(sources)
    while True:
        count = len(found)
        for node in graph.nodes:
            if not found.isdisjoint(node.args):
                found.add(node)
        found.update(x.args[0] for x in graph.assignments if x in found and isinstance(x.args[0].op, State))
        if len(found) == count:
            return found


def meets_edges(functions: Sequence[Graph], whole: Graph) -> list[bool]:
    """For each function, whether an edge can move anything that it computes."""
    moved = following(whole, {edge.source for edge in edges_of(whole)})
    return [not moved.isdisjoint(graph.outputs) for graph in functions]


def _axes_in_base(node: Node, axes: tuple[int, ...]) -> tuple[int, ...]:
    while isinstance(node.op, View):
        moving = frozenset().union(*(coords_of(coords(node.shape)[axis]) for axis in axes))
        axes = tuple(axis for axis, place in enumerate(node.op.source) if coords_of(place) & moving)
        node = node.args[0]
    return axes


def _inexact(graph: Graph) -> set[Node]:
    """The floats that are computed from float data. Those that come from sizes alone are rounded as in eager."""
    from_data: set[Node] = set()
    inexact: set[Node] = set()
    for node in (node for node in graph.nodes if node.dtype.kind == "float"):
        if isinstance(node.op, LEAVES) or not from_data.isdisjoint(node.args):
            from_data.add(node)
            if _rounds(node) or not inexact.isdisjoint(node.args):
                inexact.add(node)
    return inexact


def _rounds(node: Node) -> bool:
    if isinstance(node.op, Map):
        floats = (part for part in walk(node.op.expr) if part.dtype.kind == "float")
        return any(isinstance(part, Apply) and part.primitive not in _EXACT for part in floats)
    return isinstance(node.op, ANCHORS) or getattr(node.op, "kind", "") in ("sum", "prod", "logsumexp")


def _uses_at(node: Node) -> list[tuple[Node, Use]]:
    if isinstance(node.op, Sort):
        return [(node.args[0], Use("ordering", (node.rank - 1,)))]
    if not isinstance(node.op, Map):
        return []
    found: list[tuple[Expr, Use]] = []
    orderings: list[tuple[Node, Use]] = []
    for part in walk(node.op.expr):
        match part:
            case Cast() | Bits() if part.target.kind == "int":
                found.append((part.value, Use("threshold")))
            case Apply(primitive="less" | "less_equal", args=(left, right)) if comparisons_jump(node):
                found += [(left, Use("threshold")), (right, Use("threshold", sign=-1))]
            case Apply(primitive="equal" | "not_equal", args=(Operand() as left, Operand() as right)) if (
                left is not right
            ):
                orderings += (ordering for side in (left, right) if (ordering := _ordering(node.args[side.number])))
            case Apply() if part.primitive in ROUNDINGS:
                found.append((part.args[0], Use("threshold")))
            case Apply(primitive="div", args=(_, value)) | Apply(primitive="pow" | "atan2", args=(value, _)):
                found += [] if _is_off_the_pole(value, node) else [(value, Use("pole"))]
            case Apply() if part.primitive in _POLES and not _is_off_the_pole(part.args[0], node):
                found.append((part.args[0], Use("pole")))
    leaves = ((leaf, use) for value, use in found for leaf in walk(value) if isinstance(leaf, Operand))
    return [*((node.args[leaf.number], use) for leaf, use in leaves), *orderings]


def _ordering(compared: Node) -> tuple[Node, Use] | None:
    """A test for equality with an extreme finds its position, as argmax does."""
    extreme = compared.base
    while isinstance(extreme.op, Map) and isinstance(extreme.op.expr, Operand):  # a change of type
        extreme = extreme.args[extreme.op.expr.number].base
    if not isinstance(extreme.op, Reduce | Scan) or extreme.op.kind not in ("max", "min"):
        return None
    return extreme.args[0], Use("ordering", extreme.op.axes if isinstance(extreme.op, Reduce) else (extreme.op.axis,))


def comparisons_jump(node: Node) -> bool:
    """Whether a map's result jumps where its comparisons change. A leaky ReLU's does not."""
    assert isinstance(node.op, Map)
    choices = [x for x in walk(node.op.expr) if isinstance(x, Apply) and x.primitive == "where"]
    return node.dtype.kind != "float" or any(all(isinstance(x, Const) for x in choice.args[1:]) for choice in choices)


def _is_off_the_pole(value: Expr, node: Node, depth: int = 0) -> bool:
    """Whether its error is small beside itself, as that of a norm's or a softmax's divisor is."""
    match value:
        case Operand():
            source = node.args[value.number].base
            if isinstance(source.op, Map) and depth < 8:
                return _is_off_the_pole(source.op.expr, source, depth + 1)
            return source.dtype.kind != "float" or isinstance(source.op, (Reduce, *LEAVES))
        case Apply(primitive="exp"):
            return True
        case Apply(primitive="add" | "maximum"):
            return any(_is_positive_part(arg, node, depth) for arg in value.args)
        case Apply(primitive="mul" | "div" | "sqrt" | "rsqrt" | "pow" | "neg" | "abs" | "minimum") | Cast():
            return all(_is_off_the_pole(part, node, depth) for part in value.operands)
    return not isinstance(value, Apply)


def _is_positive_part(value: Expr, node: Node, depth: int) -> bool:
    if isinstance(value, Operand) and isinstance(node.args[value.number].base.op, LEAVES):
        return False  # such as a bias
    return value.value > 0 if isinstance(value, Const) else _is_off_the_pole(value, node, depth)
