"""The norms and softmax."""

from collections.abc import Sequence
from typing import Any

import torch

from aitbuild.frontend.lowering.call import Call, Lowering, with_axis
from aitbuild.frontend.lowering.reductions import widened
from aitbuild.frontend.tensors import to_torch
from aitbuild.ir import composites, ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import product
from aitbuild.ir.scalar import Expr, cast

Parameter = Node | None


def _affine(x: Node, weight: Parameter, bias: Parameter = None) -> Node:
    if weight is not None:
        x = ops.pointwise(lambda value, scale: value * cast(scale, value.dtype), x, weight)
    return x if bias is None else ops.pointwise(lambda value, shift: value + cast(shift, value.dtype), x, bias)


def _per_channel(x: Node, weight: Parameter, bias: Parameter) -> Node:
    return _affine(x, *(part and views.reshape(part, (part.size, *[1] * (x.rank - 2))) for part in (weight, bias)))


def _standardised(x: Node, axes: Sequence[int], epsilon: float) -> list[Node]:
    """With the mean and the inverse deviation, which torch's own kernels also give."""
    scale = composites.inverse_root(composites.variance(x, axes), epsilon)
    return [_affine(composites.centred(x, axes), scale), composites.mean(x, axes), scale]


def _layer_norm(
    call: Call, x: Node, shape: Sequence[Any], weight: Parameter, bias: Parameter, epsilon: float, *_: Any
) -> list[Node]:
    result, *statistics = _standardised(x, range(x.rank - len(shape), x.rank), epsilon)
    return [_affine(result, weight, bias), *statistics]


def _rms_norm(call: Call, x: Node, shape: Sequence[Any], weight: Parameter, epsilon: float | None) -> Node:
    if epsilon is None:
        epsilon = torch.finfo(to_torch(x.dtype.arithmetic.name)).eps
    return _affine(_affine(x, composites.inverse_rms(x, range(x.rank - len(shape), x.rank), epsilon)), weight)


def _group_norm(
    call: Call, x: Node, groups: int, weight: Parameter, bias: Parameter, epsilon: float, *_: Any
) -> list[Node]:
    grouped = views.reshape(x, (x.shape[0], groups, x.shape[1] // groups, product(x.shape[2:])))
    result, *statistics = _standardised(grouped, (2, 3), epsilon)
    return [_per_channel(views.reshape(result, x.shape), weight, bias), *statistics]


def _native_group_norm(call: Call, x: Node, weight: Parameter, bias: Parameter, *sizes: Any) -> list[Node]:
    *_, groups, epsilon = sizes
    return _group_norm(call, x, groups, weight, bias, epsilon)


def _batch_norm(
    call: Call,
    x: Node,
    weight: Parameter,
    bias: Parameter,
    mean: Parameter,
    variance: Parameter,
    training: bool,
    momentum: float,
    epsilon: float,
    *_: Any,
) -> list[Node]:
    """With stored statistics: one multiplication and one addition, whose operands the pack step computes."""
    if training or mean is None or variance is None:
        result, *statistics = _standardised(x, (0, *range(2, x.rank)), epsilon)
        return [_per_channel(result, weight, bias), *statistics]
    scale = _affine(composites.inverse_root(variance, epsilon), weight)
    shift = _affine(ops.pointwise(lambda value: -value, mean), scale, bias)
    return [_per_channel(x, scale, shift), *[views.narrow(scale, 0, 0, 0)] * 2]


def _stored_batch_norm(call: Call, x: Node, *parameters: Any) -> list[Node]:
    weight, bias, mean, variance, momentum, epsilon = parameters
    return _batch_norm(call, x, weight, bias, mean, variance, False, momentum, epsilon)


def _updating_batch_norm(call: Call, x: Node, *parameters: Any) -> list[Node]:
    """It also gives the new running statistics."""
    *_, mean, variance, training, momentum, _ = parameters
    results, axes = _batch_norm(call, x, *parameters), (0, *range(2, x.rank))
    if not training:
        return [*results, mean, variance]

    def moved(running: Expr, current: Expr) -> Expr:
        return running * float(1 - momentum) + cast(current, running.dtype) * float(momentum)

    current = composites.mean(x, axes), composites.variance(x, axes, correction=1)
    pairs = zip((mean, variance), current, strict=True)
    return [*results, *(ops.pointwise(moved, old, views.reshape(new, old.shape)) for old, new in pairs)]


def _softmax(call: Call, x: Node, dim: int, *_: Any) -> Node:
    return composites.softmax(*with_axis(widened(call, x), dim))


def _log_softmax(call: Call, x: Node, dim: int, *_: Any) -> Node:
    return composites.log_softmax(*with_axis(widened(call, x), dim))


TABLE: dict[str, Lowering] = {
    **dict.fromkeys(("layer_norm", "native_layer_norm"), _layer_norm),
    "rms_norm": _rms_norm,
    "group_norm": _group_norm,
    "native_group_norm": _native_group_norm,
    "batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": _stored_batch_norm,
    "_native_batch_norm_legit_functional": _updating_batch_norm,
    "_native_batch_norm_legit.no_stats": lambda call, x, weight, bias, *how: _batch_norm(
        call, x, weight, bias, None, None, *how
    ),
    **dict.fromkeys(("softmax", "_softmax"), _softmax),
    **dict.fromkeys(("log_softmax", "_log_softmax"), _log_softmax),
}
