"""Constructors of the nodes that compute, with broadcasting."""

from collections.abc import Callable, Iterable, Sequence

from aitbuild.dtypes import DType
from aitbuild.ir import views
from aitbuild.ir.graph import Attention, Concat, Gather, Map, Matmul, Node, Reduce
from aitbuild.ir.index import ONE, ZERO, product, total
from aitbuild.ir.scalar import Expr, Operand, cast
from aitbuild.ir.shapes import Shape, broadcast_shape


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
