"""Operations defined in primitives. The scheduler fuses them as it would the same thing written by hand."""

import math
from collections.abc import Sequence

from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, product
from aitbuild.ir.scalar import Expr, apply, cast, from_index, where
from aitbuild.ir.shapes import coords


def mean(x: Node, axes: Sequence[int]) -> Node:
    return _per_element(ops.reduce("sum", x, axes), from_index(product(x.shape[axis] for axis in axes)))


def _per_element(sums: Node, count: Expr, correction: float = 0) -> Node:
    def divide(total: Expr) -> Expr:
        divisor = cast(count, total.dtype)
        return total / (apply("maximum", divisor - correction, 0) if correction else divisor)

    return ops.pointwise(divide, sums)


def centred(x: Node, axes: Sequence[int]) -> Node:
    """`x` less its mean. The mean's own rounding error may exceed the spread, so that is found and taken off too."""
    deviations, error = _deviations(x, axes)
    return ops.pointwise(lambda value, by: value - by, deviations, error)


def variance(x: Node, axes: Sequence[int], correction: float = 0) -> Node:
    deviations, error = _deviations(x, axes)
    count = from_index(product(x.shape[axis] for axis in axes))

    def spread(squares: Expr, by: Expr) -> Expr:
        return apply("maximum", squares - by * by * cast(count, by.dtype), 0)

    squares = ops.reduce("sum", ops.pointwise(lambda value: value * value, deviations), axes)
    return _per_element(ops.pointwise(spread, squares, error), count, correction)


def _deviations(x: Node, axes: Sequence[int]) -> tuple[Node, Node]:
    """From the mean as it is first computed; and their own mean, which is that one's error."""
    deviations = ops.pointwise(lambda value, centre: value - centre, x, mean(x, axes))
    error = ops.pointwise(lambda by: where(apply("less", apply("abs", by), math.inf), by, 0), mean(deviations, axes))
    return deviations, error


def inverse_root(squares: Node, epsilon: float) -> Node:
    return ops.pointwise(lambda square: apply("rsqrt", square + epsilon), squares)


def inverse_rms(x: Node, axes: Sequence[int], epsilon: float) -> Node:
    return inverse_root(mean(ops.pointwise(lambda value: value * value, x), axes), epsilon)


def softmax(x: Node, axis: int, empty_rows_are_zero: bool = False) -> Node:
    peak = ops.reduce("max", x, [axis])
    powers = ops.pointwise(lambda value, top: apply("exp", value - top), x, peak)
    result = ops.pointwise(lambda power, total: power / total, powers, ops.reduce("sum", powers, [axis]))
    if empty_rows_are_zero:
        return ops.pointwise(lambda value, top: where(apply("equal", top, -math.inf), 0, value), result, peak)
    return result


def log_softmax(x: Node, axis: int) -> Node:
    shifted = ops.pointwise(lambda value, top: value - top, x, ops.reduce("max", x, [axis]))
    total = ops.reduce("sum", ops.pointwise(lambda value: apply("exp", value), shifted), [axis])
    return ops.pointwise(lambda value, log: value - log, shifted, ops.pointwise(lambda t: apply("log", t), total))


def first_position(x: Node, wanted: Node, axis: int) -> Node:
    """Where along an axis `x` first equals `wanted` or is NaN, which is where torch finds an extreme."""

    def candidate(value: Expr, target: Expr) -> Expr:
        is_found = apply("bit_or", apply("equal", value, target), apply("not_equal", value, value))
        return where(is_found, from_index(coords(x.shape)[axis]), from_index(x.shape[axis]))

    return ops.reduce("min", ops.pointwise(candidate, x, wanted), [axis])


def matmul_in_primitives(a: Node, b: Node) -> Node:
    left = views.reshape(a, (*a.shape[:-1], ONE, a.shape[-1]))
    right = views.reshape(views.transpose(b), (*b.shape[:-2], ONE, b.shape[-1], b.shape[-2]))
    sums = ops.reduce("sum", ops.pointwise(lambda x, y: x * y, left, right), [a.rank])
    return views.reshape(ops.stored_as(sums, a.dtype), sums.shape[:-1])


def attention_in_matmuls(query: Node, key: Node, value: Node, bias: Node, scale: Expr | float) -> Node:
    products = ops.matmul(query, views.transpose(key))
    scores = ops.pointwise(lambda score, extra: score * scale + cast(extra, score.dtype), products, bias)
    weights = softmax(scores, scores.rank - 1, empty_rows_are_zero=True)
    return ops.matmul(ops.stored_as(weights, value.dtype), value)
