"""Resizing to the nearest pixel.

Eager has two CPU kernels for it, which choose different pixels: one for small results and channels-last inputs,
and a general one. A lowering sees no strides, so torch's operators first become one that is told the input's layout.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import torch

from aitbuild.formats.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from aitbuild.frontend.lowering.call import Call
from aitbuild.frontend.lowering.resizing.axes import Axis, resized_axes
from aitbuild.frontend.lowering.rounding import fused_multiply_add
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Index
from aitbuild.ir.interpreter import evaluate
from aitbuild.ir.scalar import Const, Expr, apply, cast, constant, from_index, where
from aitbuild.ir.shapes import coords

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_MOST_SMALL_SIDES = 128  # the height plus the width of a result that eager counts as small
_LEAST_CHANNELS = 4  # with fewer, eager treats a channels-last input as any other


def _aten_operator(rank: int, is_exact: bool) -> Any:
    return getattr(torch.ops.aten, f"_upsample_nearest_exact{rank}d" if is_exact else f"upsample_nearest{rank}d")


@torch.library.custom_op("aitbuild::upsample_nearest", mutates_args=())
def _nearest(
    x: torch.Tensor, size: list[int], factors: list[float], is_exact: bool, is_channels_last: bool
) -> torch.Tensor:
    """A factor of 0 stands for none. `is_exact` measures from the pixels' centres, as "nearest-exact" does."""
    x = x.contiguous(memory_format=_CHANNELS_LAST[x.dim()] if is_channels_last else torch.contiguous_format)
    result: torch.Tensor = _aten_operator(len(size), is_exact).default(x, size, *(by or None for by in factors))
    return result


@_nearest.register_fake
def _(x: torch.Tensor, size: list[int], factors: list[float], is_exact: bool, is_channels_last: bool) -> torch.Tensor:
    layout = torch._prims_common.suggest_memory_format(x)
    return torch.empty((*x.shape[:2], *size), dtype=x.dtype, device=x.device, memory_format=layout)


OPERATOR = torch.ops.aitbuild.upsample_nearest.default


def _from_list(is_exact: bool, x: torch.Tensor, size: Any, factors: Any) -> Any:
    size = torch._decomp.decompositions.upsample_compute_output_size(x.shape, size, factors)
    return _from_arguments(is_exact, x, size, *factors or ())


def _from_arguments(is_exact: bool, x: torch.Tensor, size: Any, *factors: float | None) -> Any:
    given = [factor or 0.0 for factor in factors] + [0.0] * (len(size) - len(factors))
    return OPERATOR(x, size, given, is_exact, _is_channels_last(x))


def _is_channels_last(x: torch.Tensor) -> bool:
    """It is judged at the sizes of the trace, so that it puts no condition on them."""

    def as_traced(numbers: Sequence[Any]) -> list[int]:
        return [number.node.hint if isinstance(number, torch.SymInt) else number for number in numbers]

    shape, strides = as_traced(x.shape), as_traced(x.stride())
    if x.dim() not in _CHANNELS_LAST or None in shape + strides:
        return False
    dense = torch._prims_common.make_channels_last_strides_for(shape)
    return all(size == 1 or stride == wanted for size, stride, wanted in zip(shape, strides, dense, strict=True))


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    getattr(_aten_operator(rank, is_exact), overload): partial(function, is_exact)
    for overload, function in (("vec", _from_list), ("default", _from_arguments))
    for rank in (1, 2, 3)
    for is_exact in (False, True)
}


def lower(call: Call, x: Node, _size: Any, factors: list[float], is_exact: bool, is_channels_last: bool) -> Node:
    axes = resized_axes(call, x, factors, aligns_corners=False)
    is_special: Expr = constant(False, BOOL)
    if is_channels_last:
        is_special = apply("less_equal", _LEAST_CHANNELS, from_index(x.shape[1]))
    if len(axes) == 2:
        is_small = apply("less_equal", from_index(axes[0].after + axes[1].after), _MOST_SMALL_SIDES)
        is_special = apply("bit_or", is_special, is_small)

    dtype = FLOAT64 if x.dtype == FLOAT64 else FLOAT32
    places, exact_places = [], []
    for axis in axes:
        place = where(is_special, _special_place(axis, is_exact), _general_place(axis, is_exact, dtype))
        places.append(ops.generate(axis.shape, axis.capped(cast(place, INT64)), INT64))
        if (exact := _by_power_of_two(axis)) is None and isinstance(is_special, Const):
            exact = _by_fraction(axis, places[-1], is_exact)
        if exact is not None:
            exact_places.append(exact)
    if len(exact_places) == len(axes):
        return views.view(x, call.shape, (*coords(call.shape)[:2], *exact_places))
    return ops.gather(x, call.shape, [0, 1, *places], wraps=False)


def _by_power_of_two(axis: Axis) -> Index | None:
    """The place as index arithmetic, if the axis grows by a power of 2. No float is then rounded in either kernel."""
    for ratio in (1, 2, 4, 8, 16):
        if axis.after is axis.before * ratio and axis.factor in (0, ratio) and axis.after.high <= 2**22:
            return coords(axis.shape)[axis.number] // ratio
    return None


def _by_fraction(axis: Axis, places: Node, is_exact: bool) -> Index | None:
    """The place as index arithmetic, which is faster, if the sizes are fixed and it equals each of `places`."""
    if not (axis.before.is_const and axis.after.is_const):
        return None
    position = coords(axis.shape)[axis.number]
    step = (
        Fraction(1 / axis.factor).limit_denominator(1000)
        if axis.factor
        else Fraction(int(axis.before), int(axis.after))
    )
    place = (position * 2 + int(is_exact)) * step.numerator // (step.denominator * 2)
    rounded, exact = evaluate([places, ops.generate(axis.shape, from_index(place), INT64)], leaf=NotImplemented)
    return place if (rounded == exact).all() else None


def _special_place(axis: Axis, is_exact: bool) -> Expr:
    """The place, before it is rounded down, in the kernel for small results and channels-last inputs."""
    position, step = axis.position(FLOAT32), axis.step(FLOAT32)
    if is_exact:
        return (position + 0.5) * step
    doubles = apply("equal", from_index(axis.after), from_index(axis.before * 2))
    return position * where(axis.keeps_size, 1, where(doubles, 0.5, step))


def _general_place(axis: Axis, is_exact: bool, dtype: DType) -> Expr:
    """The place, before it is rounded down, in the general kernel."""
    position, step = axis.position(dtype), axis.step(dtype)
    if not is_exact:
        return cast(position * step, FLOAT32)
    # Eager subtracts a half in a fused multiply-add, rounds, and adds the half again.
    source = fused_multiply_add(step, position + 0.5, -0.5)
    return cast(source + 0.5, FLOAT32)
