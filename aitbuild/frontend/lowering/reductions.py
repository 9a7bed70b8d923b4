"""Reductions, and the norms and softmax that are made of them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from aitbuild.dtypes import BOOL
from aitbuild.frontend.lowering.call import Call, Lowering, axes_of, fixed
from aitbuild.frontend.lowering.pointwise import power
from aitbuild.frontend.tensors import UnsupportedError, to_torch
from aitbuild.ir import composites, ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import product
from aitbuild.ir.scalar import apply, cast, constant

Dims = int | Sequence[int] | None


def _converted(call: Call, x: Node) -> Node:
    if x.dtype.arithmetic == call.dtype.arithmetic:
        return x
    return ops.pointwise(lambda value: cast(value, call.dtype), x, dtype=call.dtype)


def _over_dims(kind: str) -> Lowering:
    return lambda call, x, dims, *_: ops.reduce(kind, _converted(call, x), axes_of(x, dims))


def _over_all(kind: str) -> Lowering:
    return lambda call, x, *_: ops.reduce(kind, _converted(call, x), range(x.rank))


def _truth(kind: str) -> Lowering:
    def lower(call: Call, x: Node, dims: Dims = None, *_: Any) -> Node:
        truths = ops.pointwise(lambda value: cast(value, BOOL), x)
        return truths if dims == [] else ops.reduce(kind, truths, axes_of(x, dims))

    return lower


def _extreme(kind: str, call: Call, x: Node, axis: int | None, *_: Any) -> list[Node]:
    """The largest or the least value along an axis, and its position."""
    if axis is None or x.rank == 0:
        x, axis = views.reshape(x, [x.size]), 0
    best = ops.reduce(kind, x, [axis % x.rank])
    return [best, composites.first_position(x, best, axis % x.rank)]


def _scan(primitive: str, identity: int, call: Call, x: Node, axis: int, *_: Any) -> Node:
    x = _converted(call, x)
    return composites.scan(primitive, identity, x, axis % x.rank) if x.rank else x


def _variance(call: Call, x: Node, dims: Dims, correction: float | None, *_: Any) -> Node:
    axes = axes_of(x, dims)
    return composites.mean_square(
        composites.centred(x, axes), axes, fixed(1 if correction is None else correction, "a correction")
    )


def _affine(x: Node, weight: Node | None, bias: Node | None = None) -> Node:
    if weight is not None:
        x = ops.pointwise(lambda value, scale: value * cast(scale, value.dtype), x, weight)
    return x if bias is None else ops.pointwise(lambda value, shift: value + cast(shift, value.dtype), x, bias)


def _layer_norm(
    call: Call, x: Node, shape: Sequence[Any], weight: Node | None, bias: Node | None, epsilon: float, *_: Any
) -> Node:
    axes = range(x.rank - len(shape), x.rank)
    return _affine(composites.rms_normalise(composites.centred(x, axes), axes, epsilon), weight, bias)


def _rms_norm(call: Call, x: Node, shape: Sequence[Any], weight: Node | None, epsilon: float | None) -> Node:
    if epsilon is None:
        epsilon = torch.finfo(to_torch(x.dtype.arithmetic.name)).eps
    return _affine(composites.rms_normalise(x, range(x.rank - len(shape), x.rank), epsilon), weight)


def _batch_norm(
    call: Call,
    x: Node,
    weight: Node | None,
    bias: Node | None,
    mean: Node | None,
    variance: Node | None,
    training: bool,
    momentum: float,
    epsilon: float,
    *_: Any,
) -> Node:
    """One multiplication and one addition, whose operands the pack step computes."""
    if training or mean is None or variance is None:
        raise UnsupportedError("statistics that are taken from the batch")
    scale = _affine(ops.pointwise(lambda value: apply("rsqrt", value + epsilon), variance), weight)
    shift = _affine(ops.pointwise(lambda value: -value, mean), scale, bias)
    return _per_channel(x, scale, shift)


def _stored_batch_norm(call: Call, x: Node, *parameters: Any) -> list[Node]:
    weight, bias, mean, variance, momentum, epsilon = parameters
    return [_batch_norm(call, x, weight, bias, mean, variance, False, momentum, epsilon)]


def _group_norm(
    call: Call, x: Node, groups: int, weight: Node | None, bias: Node | None, epsilon: float, *_: Any
) -> Node:
    grouped = views.reshape(x, (x.shape[0], groups, x.shape[1] // groups, product(x.shape[2:])))
    normalised = composites.rms_normalise(composites.centred(grouped, (2, 3)), (2, 3), epsilon)
    return _per_channel(views.reshape(normalised, x.shape), weight, bias)


def _per_channel(x: Node, weight: Node | None, bias: Node | None) -> Node:
    return _affine(x, *(part and views.reshape(part, (part.size, *[1] * (x.rank - 2))) for part in (weight, bias)))


def _vector_norm(call: Call, x: Node, order: float, dims: Dims, *_: Any) -> Node:
    axes = axes_of(x, dims)
    magnitudes = ops.pointwise(lambda value: apply("abs", value), _converted(call, x))
    if math.isinf(fixed(order, "an order")):
        return ops.reduce("max" if order > 0 else "min", magnitudes, axes)
    if order == 0:
        return ops.reduce("sum", ops.pointwise(lambda v: cast(cast(v, BOOL), v.dtype), magnitudes), axes)
    total = ops.reduce("sum", ops.pointwise(lambda value: power(value, constant(order, value.dtype)), magnitudes), axes)
    return ops.pointwise(lambda value: power(value, constant(1 / order, value.dtype)), total)


def _softmax(call: Call, x: Node, axis: int, *_: Any) -> Node:
    x = views.with_rank(_converted(call, x), max(x.rank, 1))
    return composites.softmax(x, axis % x.rank)


def _log_softmax(call: Call, x: Node, axis: int, *_: Any) -> Node:
    x = views.with_rank(_converted(call, x), max(x.rank, 1))
    return composites.log_softmax(x, axis % x.rank)


TABLE: dict[str, Lowering] = {
    **{f"{kind}.default": _over_all(kind) for kind in ("sum", "prod", "max", "min")},
    **{f"any.{overload}": _truth("max") for overload in ("default", "dim", "dims")},
    **{f"all.{overload}": _truth("min") for overload in ("default", "dim", "dims")},
    "sum.dim_IntList": _over_dims("sum"),
    "prod.dim_int": _over_dims("prod"),
    "amax": _over_dims("max"),
    "amin": _over_dims("min"),
    "mean.default": lambda call, x, *_: composites.mean(_converted(call, x), range(x.rank)),
    "mean.dim": lambda call, x, dims, *_: composites.mean(_converted(call, x), axes_of(x, dims)),
    **{f"{kind}.dim": partial(_extreme, kind) for kind in ("max", "min")},
    "argmax": lambda *args: _extreme("max", *args)[1],
    "argmin": lambda *args: _extreme("min", *args)[1],
    "cumsum": partial(_scan, "add", 0),
    "cumprod": partial(_scan, "mul", 1),
    "var.correction": _variance,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": _stored_batch_norm,
    "group_norm": _group_norm,
    "linalg_vector_norm": _vector_norm,
    **dict.fromkeys(("softmax", "_softmax"), _softmax),
    **dict.fromkeys(("log_softmax", "_log_softmax"), _log_softmax),
}
