"""Finds the weights that a model's own code computes from codes, as `(q.float() - zero) * scale`.

torchao and PT2E trace to that too. Left alone, it would be folded into floats. The codes may come from any integer
arithmetic, and the groups are read from the scales' values, so no particular way of writing it is needed.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch

from aitbuild.formats.arrays import Array
from aitbuild.frontend.quantising.byte_products import with_float_products
from aitbuild.frontend.quantising.matrix import LEAST_DEPTH, Matrix
from aitbuild.frontend.tensors import from_array, to_array
from aitbuild.ir import ops, views
from aitbuild.ir.graph import (
    Convolution,
    Dequantise,
    Gather,
    Graph,
    Map,
    Matmul,
    Node,
    View,
    Weight,
    ancestors,
    is_same,
    rewrite,
    with_args,
)
from aitbuild.ir.interpreter import evaluate
from aitbuild.ir.scalar import Apply, Cast, Expr, Operand, apply
from aitbuild.ir.static import static_nodes


@dataclass(frozen=True)
class _Formula:
    """Each part has the shape of the weights."""

    codes: Node
    zeros: Node | None = None
    scales: Node | None = None

    def moved(self, move: Callable[[Node], Node]) -> "_Formula":
        return _Formula(move(self.codes), self.zeros and move(self.zeros), self.scales and move(self.scales))


def keep_codes(graph: Graph, weights: Mapping[str, torch.Tensor]) -> tuple[Graph, dict[str, torch.Tensor]]:
    """Also gives the tensors that the new graph reads beside `weights`."""
    if not any(isinstance(node.op, Weight) and node.rank > 0 and _holds_codes(node) for node in graph.nodes):
        return graph, {}
    given, graph = graph, with_float_products(graph)
    static, added = static_nodes(graph), dict[str, torch.Tensor]()
    found: dict[Node, Node | None] = {}

    def quantised(rows: Node) -> Node | None:
        """`rows` has one for each output."""
        key = next((known for known in found if is_same(known, rows)), rows)
        if key not in found:
            formula = _formula(rows)
            matrix = formula and _matrix(formula, weights)
            found[key] = None
            if formula and matrix:
                name = f"{next(stored_codes(formula.codes))}:{len(found)}"
                added.update(matrix.tensors(name))
                found[key] = matrix.nodes(name, rows.dtype)[0]
        return found[key]

    def replaced(old: Node, node: Node) -> Node:
        position = 1 if isinstance(old.op, Matmul) else 0
        is_lookup = isinstance(old.op, Gather) and old.op.axes[0] is None
        if not (is_lookup or position) or old in static or not _may_be_quantised(operand := old.args[position], static):
            return node
        rows = views.transpose(operand) if position else operand
        if int(rows.shape[1]) < LEAST_DEPTH or (new := quantised(rows)) is None:
            return node
        return with_args(node, (node.args[0], views.transpose(new)) if position else (new, *node.args[1:]))

    graph = rewrite(graph, replaced)
    return graph if added else given, added


def folded_codes(graph: Graph) -> list[str]:
    """The names of the bytes that an anchor's wider weights are made from, and that so will not stay bytes."""
    static, names = static_nodes(graph), []
    kept = {node for node in graph.nodes if isinstance(node.op, Dequantise)}
    for node in graph.nodes:
        if isinstance(node.op, Matmul | Convolution) and node.args[1] in static and node.dtype.size > 1:
            leaves = (
                x for x in ancestors([node.args[1]], kept) if x.rank > 1 and x.dtype.size == 1 and _holds_codes(x)
            )
            names += [leaf.op.name for leaf in leaves if isinstance(leaf.op, Weight)]
    return list(dict.fromkeys(names))


def stored_codes(node: Node) -> Iterator[str]:
    """The names of the weights with codes that a constant is made from."""
    leaves = sorted((x for x in ancestors([node]) if _holds_codes(x)), key=lambda x: -int(x.size))
    return (leaf.op.name for leaf in leaves if isinstance(leaf.op, Weight))


def _holds_codes(node: Node) -> bool:
    return node.dtype.kind == "int" or (node.dtype.kind == "float" and node.dtype.size == 1)


def _may_be_quantised(operand: Node, static: set[Node]) -> bool:
    is_matrix = (
        operand in static and operand.rank == 2 and operand.dtype.kind == "float" and operand.dtype.size in (2, 4)
    )
    return is_matrix and not isinstance(operand.base.op, Dequantise) and any(stored_codes(operand))


def _formula(node: Node) -> _Formula | None:
    if isinstance(op := node.op, View) and not op.mask:
        inner = _formula(node.args[0])
        return inner and inner.moved(lambda part: Node(op, (part,), node.shape, part.dtype))
    found = _formula_of(op.expr, node) if isinstance(op, Map) else None
    return found or (_Formula(node) if _holds_codes(node) and any(stored_codes(node)) else None)


def _formula_of(expr: Expr, node: Node) -> _Formula | None:
    """Of a part of a map's expression."""

    def value_of(part: Expr) -> Node:
        return (
            Node(Map(part), node.args, node.shape, part.dtype)
            if not isinstance(part, Operand)
            else node.args[part.number]
        )

    match expr:
        case Operand():
            return _formula(node.args[expr.number])
        case Cast() if expr.target.size >= 2 and (
            expr.target.kind == "float" or expr.target.size >= expr.value.dtype.size
        ):
            inner = _formula_of(expr.value, node)
            return None if inner and inner.scales and expr.target.kind != "float" else inner
        case Apply(primitive="sub" | "add", args=(left, right)) if expr.dtype.size >= 2:  # a byte may wrap around
            if (inner := _formula_of(left, node)) and not inner.scales and not inner.zeros:
                return replace(inner, zeros=value_of(right if expr.primitive == "sub" else -right))
        case Apply(primitive="mul" | "div", args=(left, right)) if expr.dtype.kind == "float":
            for codes, by in [(left, right), (right, left)] if expr.primitive == "mul" else [(left, right)]:
                if inner := _formula_of(codes, node):
                    factor = value_of(by if expr.primitive == "mul" else apply("div", 1, by))
                    return replace(
                        inner, scales=ops.pointwise(Expr.__mul__, inner.scales, factor) if inner.scales else factor
                    )
    return None


def _matrix(formula: _Formula, weights: Mapping[str, torch.Tensor]) -> Matrix | None:
    def values(node: Node) -> Array:
        return evaluate(
            [node], lambda leaf: to_array(weights[leaf.op.name]) if isinstance(leaf.op, Weight) else np.empty(0)
        )[0]

    codes = values(formula.codes)
    scales = values(formula.scales) if formula.scales else np.ones((1, 1), np.float32)
    zeros = values(formula.zeros) if formula.zeros else None
    changes = (np.flatnonzero((x[:, 1:] != x[:, :-1]).any(0)) + 1 for x in (scales, zeros) if x is not None)
    group = math.gcd(*(int(place) for places in changes for place in places))

    def per_group(array: Array) -> torch.Tensor:
        return from_array(np.broadcast_to(array, codes.shape)[:, :: group or codes.shape[1]].copy())

    compact = per_group(scales)
    compact = compact if compact.element_size() == 2 else compact.float()
    return Matrix.of(from_array(codes.copy()), compact, None if zeros is None else per_group(zeros).float(), group)
