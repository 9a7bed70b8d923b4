"""Reductions, and the norms and softmax that are made of them."""

from collections.abc import Sequence
from typing import Any

import torch

from aitbuild.dtypes import BOOL
from aitbuild.frontend.lowering.call import Call, Lowering, axes_of, fixed
from aitbuild.frontend.tensors import UnsupportedError, to_torch
from aitbuild.ir import composites, ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.scalar import apply, cast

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
    return _affine(x, *(views.reshape(part, (part.size, *[1] * (x.rank - 2))) for part in (scale, shift)))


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
    "var.correction": _variance,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "batch_norm": _batch_norm,
    **dict.fromkeys(("softmax", "_softmax"), _softmax),
    **dict.fromkeys(("log_softmax", "_log_softmax"), _log_softmax),
}
