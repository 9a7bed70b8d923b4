"""The losses for which torch's decompositions give another result than eager, or leave out its checks."""

from aitbuild.formats.dtypes import BOOL, INT64
from aitbuild.frontend.lowering.call import Call, Lowering
from aitbuild.ir import composites, ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.scalar import Expr, apply, cast, from_index, where
from aitbuild.ir.shapes import coords

_NONE, _MEAN, _SUM = range(3)
_LEAST_LOG = -100


def _reduced(losses: Node, reduction: int) -> Node:
    if reduction == _NONE:
        return losses
    axes = range(losses.rank)
    return composites.mean(losses, axes) if reduction == _MEAN else ops.reduce("sum", losses, axes)


def _between(value: Expr, low: Expr | int, high: Expr | int) -> Expr:
    return apply("bit_and", apply("less_equal", low, value), apply("less_equal", value, high))


def _binary_cross_entropy(call: Call, x: Node, target: Node, weight: Node | None, reduction: int) -> Node:
    for name, probabilities in (("input", x), ("target", target)):
        is_valid = ops.pointwise(lambda value: _between(value, 0, 1), probabilities)
        call.require(is_valid, f"the {name} of binary_cross_entropy is not between 0 and 1")

    def loss(guess: Expr, truth: Expr, scale: Expr) -> Expr:
        log, log_of_rest = (apply("maximum", y, _LEAST_LOG) for y in (apply("log", guess), apply("log1p", -guess)))
        return ((truth - 1) * log_of_rest - truth * log) * scale

    return _reduced(call.map(loss, x, views.reshape(target, x.shape), weight or 1), reduction)


def _multilabel_margin(call: Call, x: Node, target: Node, reduction: int) -> Node:
    """A row of `target` lists classes, up to its first -1. Each should score 1 more than every class not listed."""
    x, target = views.with_rank(x, 2), views.with_rank(target, 2)
    rows, count = x.shape
    is_valid = ops.pointwise(lambda label: _between(label, -1, from_index(count - 1)), target)
    call.require(is_valid, "a target of multilabel_margin_loss is neither a class nor -1")

    is_listed = ops.pointwise(lambda least: apply("less_equal", 0, least), ops.scan("min", target, 1))
    labels = ops.pointwise(lambda listed, label: where(listed, label, 0), is_listed, target)
    scores = ops.take_along(x, labels, 1)
    # From here on the axes are the row, the place in its list, and the class.
    is_listed, labels, scores = (views.reshape(part, (rows, count, 1)) for part in (is_listed, labels, scores))
    classes = ops.generate((count,), from_index(coords((count,))[0]), INT64)

    def names(listed: Expr, label: Expr, number: Expr) -> Expr:
        return apply("bit_and", listed, apply("equal", label, number))

    def hinge(listed: Expr, is_named: Expr, score: Expr, rival: Expr) -> Expr:
        margin = -score + 1 + rival
        counts = apply("bit_and", apply("bit_and", listed, apply("bit_not", is_named)), apply("less", 0, margin))
        return where(counts, margin / cast(from_index(count), margin.dtype), 0)

    is_target = ops.reduce("max", ops.pointwise(names, is_listed, labels, classes, dtype=BOOL), [1])
    hinges = ops.pointwise(hinge, is_listed, is_target, scores, views.reshape(x, (rows, 1, count)))
    return _reduced(ops.reduce("sum", hinges, [1, 2]), reduction)


TABLE: dict[str, Lowering] = {
    "binary_cross_entropy": _binary_cross_entropy,
    **dict.fromkeys(("multilabel_margin_loss", "multilabel_margin_loss_forward"), _multilabel_margin),
}
