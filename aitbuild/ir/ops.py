"""Constructors of the nodes that compute, with broadcasting."""

from collections.abc import Callable, Iterable, Sequence

from aitbuild.formats.dtypes import FLOAT32, INT64, DType
from aitbuild.ir import views
from aitbuild.ir.graph import Assign, Attention, Check, Concat, Gather, Map, Matmul, Node, Reduce, Scan, Scatter, Sort
from aitbuild.ir.index import ONE, ZERO, Index, product, total
from aitbuild.ir.scalar import Expr, Operand, cast
from aitbuild.ir.shapes import Shape, broadcast_shape

# The product and the sum of two floats, for passes that look for them.
TIMES, PLUS = Map(Operand(FLOAT32, 0) * Operand(FLOAT32, 1)), Map(Operand(FLOAT32, 0) + Operand(FLOAT32, 1))


def pointwise(function: Callable[..., Expr], *args: Node, dtype: DType | None = None) -> Node:
    """`function` of the arguments' elements, stored as `dtype` or else in the type that it is computed in."""
    shape = broadcast_shape([arg.shape for arg in args])
    expr = function(*(Operand(arg.dtype.arithmetic, number) for number, arg in enumerate(args)))
    dtype = dtype or expr.dtype
    return Node(Map(cast(expr, dtype.arithmetic)), tuple(views.broadcast(arg, shape) for arg in args), shape, dtype)


def generate(shape: Shape, expr: Expr, dtype: DType) -> Node:
    """A tensor computed from its own coordinates."""
    return Node(Map(cast(expr, dtype.arithmetic)), (), shape, dtype)


def copy(x: Node, dtype: DType | None = None) -> Node:
    return pointwise(lambda value: value, x, dtype=dtype or x.dtype)


def stored_as(x: Node, dtype: DType) -> Node:
    return x if x.dtype == dtype else copy(x, dtype)


def reduce(kind: str, x: Node, axes: Iterable[int]) -> Node:
    reduced = tuple(axis for axis in sorted(set(axes)) if x.shape[axis] is not ONE)
    if not reduced:
        return stored_as(x, x.dtype.arithmetic)
    shape = tuple(ONE if axis in reduced else size for axis, size in enumerate(x.shape))
    return Node(Reduce(kind, reduced), (x,), shape, x.dtype.arithmetic)


def concat(parts: Sequence[Node], axis: int) -> Node:
    filled = tuple(part for part in parts if part.shape[axis] is not ZERO) or (parts[0],)
    if len(filled) == 1:
        return filled[0]
    shape = views.replace_axis(filled[0].shape, axis, total(part.shape[axis] for part in filled))
    return Node(Concat(axis), filled, shape, filled[0].dtype)


def gather(source: Node, shape: Shape, axes: Sequence[int | Node], wraps: bool) -> Node:
    """For each axis of `source`, either the axis of the result that it follows, or a tensor of indices."""
    indices = (views.broadcast(axis, shape) for axis in axes if isinstance(axis, Node))
    op = Gather(tuple(None if isinstance(axis, Node) else axis for axis in axes), wraps)
    return Node(op, (source, *indices), shape, source.dtype)


def scatter(kind: str, base: Node, updates: Node, axes: Sequence[int | Node], wraps: bool) -> Node:
    """For each axis of `base`, either the axis of `updates` that it follows, or a tensor of indices."""
    if updates.size is ZERO:
        return base
    indices = (views.broadcast(axis, updates.shape) for axis in axes if isinstance(axis, Node))
    op = Scatter(kind, tuple(None if isinstance(axis, Node) else axis for axis in axes), wraps)
    return Node(op, (base, updates, *indices), base.shape, base.dtype if kind == "set" else base.dtype.arithmetic)


def scan(kind: str, x: Node, axis: int) -> Node:
    return x if x.shape[axis] is ONE else Node(Scan(kind, axis), (x,), x.shape, x.dtype.arithmetic)


def sorted_positions(x: Node, axis: int, descending: bool, count: Index) -> Node:
    """Where along an axis its first `count` elements in order lie."""
    rows = views.transpose(x, axis, -1)
    order = Node(Sort(descending, count), (rows,), rows.shape, INT64)
    return views.transpose(views.narrow(order, -1, 0, count), axis, -1)


def take_along(x: Node, indices: Node, axis: int) -> Node:
    return gather(x, indices.shape, [indices if i == axis else i for i in range(x.rank)], wraps=False)


def assign(target: Node, value: Node) -> Node:
    return Node(Assign(), (target, value), target.shape, target.dtype)


def check(condition: Node, message: str) -> Node:
    """Fails the call unless every element of the condition is true."""
    holds = reduce("min", condition, range(condition.rank))
    return Node(Check(message), (holds,), holds.shape, holds.dtype)


def matmul(a: Node, b: Node) -> Node:
    """The product of matrices, or of batches of them. A batch that shares `b` becomes more rows."""
    rank = max(a.rank, b.rank)
    a, b = views.with_rank(a, rank), views.with_rank(b, rank)
    shape = (*broadcast_shape([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1])
    if rank > 2 and product(b.shape[:-2]) is ONE:
        rows = views.reshape(a, (product(a.shape[:-1]), a.shape[-1]))
        return views.reshape(matmul(rows, views.reshape(b, b.shape[-2:])), shape)
    return Node(Matmul(), (a, b), shape, a.dtype)


def attention(query: Node, key: Node, value: Node, bias: Node, scale: float) -> Node:
    batch = broadcast_shape([x.shape[:-2] for x in (query, key, value)])
    operands = (views.broadcast(x, batch + x.shape[-2:]) for x in (query, key, value))
    bias = views.broadcast(bias, (*batch, query.shape[-2], key.shape[-2]))
    return Node(Attention(scale), (*operands, bias), (*batch, query.shape[-2], value.shape[-1]), query.dtype)
