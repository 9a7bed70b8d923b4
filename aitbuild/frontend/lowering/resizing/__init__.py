"""`interpolate`, with the arithmetic of eager's CPU kernels.

Torch's own decompositions round differently and lack the kernels' special cases, so they read other pixels.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from aitbuild.formats.dtypes import UINT8
from aitbuild.frontend.lowering.call import Call, Lowering
from aitbuild.frontend.lowering.resizing import blending, filtering
from aitbuild.frontend.lowering.resizing.axes import resized_axes
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir.graph import Node

Factors = Sequence[float | None] | None


def _linear(call: Call, x: Node, _size: Any, aligns_corners: bool, factors: Factors) -> Node:
    axes = resized_axes(call, x, factors, aligns_corners)
    if x.dtype == UINT8 and len(axes) == 2:
        return filtering.resize(x, axes, partial(filtering.window_of_taps, blending.linear_taps))
    _require_floats(x)
    return blending.linear(x, axes)


def _cubic(call: Call, x: Node, _size: Any, aligns_corners: bool, factors: Factors) -> Node:
    axes = resized_axes(call, x, factors, aligns_corners)
    if x.dtype == UINT8:
        return filtering.resize(x, axes, partial(filtering.window_of_taps, blending.cubic_taps))
    _require_floats(x)
    return blending.cubic(x, axes)


def _antialiased(
    kernel: filtering.Filter, call: Call, x: Node, _size: Any, aligns_corners: bool, factors: Factors
) -> Node:
    if x.dtype != UINT8:
        _require_floats(x)
    axes = resized_axes(call, x, factors, aligns_corners)
    return filtering.resize(x, axes, partial(filtering.window_of_filter, kernel))


def _require_floats(x: Node) -> None:
    if x.dtype.kind != "float":
        raise UnsupportedError(f"interpolation of {x.dtype}; convert it to a float type first")


def _with_separate_factors(lowering: Lowering, call: Call, x: Node, size: Any, aligns: bool, *factors: Any) -> Any:
    return lowering(call, x, size, aligns, factors)


_BY_NAME: dict[str, Lowering] = {
    **dict.fromkeys(("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"), _linear),
    "upsample_bicubic2d": _cubic,
    "_upsample_bilinear2d_aa": partial(_antialiased, filtering.TRIANGLE),
    "_upsample_bicubic2d_aa": partial(_antialiased, filtering.CUBIC),
    "_upsample_lanczos2d_aa": partial(_antialiased, filtering.LANCZOS),
}
TABLE: dict[str, Lowering] = {
    **{f"{name}.vec": lowering for name, lowering in _BY_NAME.items()},
    **{name: partial(_with_separate_factors, lowering) for name, lowering in _BY_NAME.items()},
}
