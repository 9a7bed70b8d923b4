"""Matrix products and attention. Biases are separate maps, which the scheduler makes into epilogues."""

import math

from aitbuild.formats.dtypes import BOOL, FLOAT32, INT32
from aitbuild.frontend.lowering.call import Call, Lowering, Scalar, as_expr, fixed
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import composites, ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, product
from aitbuild.ir.scalar import Expr, apply, cast, constant, from_index, where
from aitbuild.ir.shapes import coords


def _matmul(call: Call, a: Node, b: Node) -> Node:
    return ops.matmul(views.with_rank(a, max(a.rank, 2)), views.reshape(b, (b.size, 1)) if b.rank == 1 else b)


def _int_mm(call: Call, a: Node, b: Node) -> Node:
    return ops.matmul(ops.copy(a, INT32), ops.copy(b, INT32))


def _linear(call: Call, x: Node, weight: Node, bias: Node | None) -> Node:
    result = ops.matmul(
        views.reshape(x, (product(x.shape[:-1]), x.shape[-1])), views.transpose(views.with_rank(weight, 2))
    )
    if bias is None:
        return result
    return call.map(
        lambda value, shift: value + shift, result if bias.rank < 2 else views.reshape(result, call.shape), bias
    )


def _add_product(call: Call, addend: Node, a: Node, b: Node, beta: Scalar, alpha: Scalar) -> Node:
    sums = views.reshape(_matmul(call, a, b), call.shape)
    if alpha == 0 and a.rank == b.rank == 2:  # torch then ignores the product, even a NaN
        sums = call.full(call.shape, 0)
    if beta == 0:  # torch then ignores the addend, even a NaN
        return call.map(lambda value, scale: value * scale, sums, alpha)
    return call.map(lambda value, scale, shift, by: value * scale + shift * by, sums, alpha, addend, beta)


def _add_products(call: Call, addend: Node, a: Node, b: Node, *factors: Scalar) -> Node:
    depth = b.shape[0] * b.shape[1]
    rows = views.reshape(views.transpose(a, 0, 1), (a.shape[1], depth))
    return _add_product(call, addend, rows, views.reshape(b, (depth, b.shape[2])), *factors)


def _bilinear(call: Call, a: Node, b: Node, weight: Node, bias: Node | None) -> Node:
    pairs = call.map(Expr.__mul__, views.reshape(a, (*a.shape, 1)), views.reshape(b, (*b.shape[:-1], 1, b.shape[-1])))
    depth = product(weight.shape[1:])
    return _linear(
        call, views.reshape(pairs, (*a.shape[:-1], depth)), views.reshape(weight, (weight.shape[0], depth)), bias
    )


def _attention(
    call: Call,
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None,
    dropout: float,
    causal: bool,
    scale: Scalar | None,
    grouped: bool,
) -> Node:
    if fixed(dropout, "a probability") > 0:
        raise UnsupportedError("dropout that stays on in eval mode")
    if grouped:
        key, value = (_repeat_heads(x, query) for x in (key, value))
    dtype = query.dtype.arithmetic
    scores = (query.shape[-2], key.shape[-2])
    bias = ops.generate((), constant(0, dtype), dtype)
    if mask is not None and mask.dtype.kind == "bool":
        bias = ops.pointwise(lambda keep: where(keep, constant(0, dtype), -math.inf), mask)
    elif mask is not None:
        bias = mask
    if causal:
        row, column = map(from_index, coords(scores))
        visible = ops.generate(scores, apply("less_equal", column, row), BOOL)
        bias = ops.pointwise(lambda keep, extra: where(keep, extra, -math.inf), visible, bias)
    head = query.shape[-1]
    if scale is None:
        scale = int(head) ** -0.5 if head.is_const else apply("rsqrt", cast(from_index(head), FLOAT32))
    if isinstance(scale, int | float):
        return ops.attention(query, key, value, bias, float(scale))
    return composites.attention_in_matmuls(query, key, value, bias, as_expr(scale, dtype))


def _repeat_heads(x: Node, query: Node) -> Node:
    *batch, heads, length, size = x.shape
    repeated = views.broadcast(
        views.reshape(x, (*batch, heads, ONE, length, size)), (*batch, heads, query.shape[-3] // heads, length, size)
    )
    return views.reshape(repeated, (*batch, query.shape[-3], length, size))


TABLE: dict[str, Lowering] = {
    **dict.fromkeys(("matmul", "mm", "bmm", "mv", "dot"), _matmul),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), _add_product),
    "addbmm": _add_products,
    "bilinear": _bilinear,
    "linear": _linear,
    "_int_mm": _int_mm,
    "scaled_dot_product_attention": _attention,
}
