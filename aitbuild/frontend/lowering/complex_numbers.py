"""As much of complex tensors as a spectrogram needs: making one, rearranging it, and taking real numbers from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from aitbuild.frontend.lowering import shapes
from aitbuild.frontend.lowering.call import Call, Lowering
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.scalar import apply

REFUSAL = "a complex tensor; take its abs, angle, real or imag first"

_REARRANGING = (
    *("view", "_unsafe_view", "reshape", "flatten.using_ints", "unsqueeze", "squeeze", "squeeze.dim", "squeeze.dims"),
    *("clone", "contiguous", "alias", "detach", "expand", "permute", "transpose", "t", "slice", "select", "narrow"),
)


@dataclass(frozen=True)
class Complex:
    real: Node
    imag: Node


def _as_real(call: Call, z: Complex) -> Node:
    return ops.concat([views.reshape(part, (*part.shape, 1)) for part in (z.real, z.imag)], z.real.rank)


_TO_REAL: dict[str, Callable[[Call, Complex], Node]] = {
    "abs": lambda call, z: call.map(lambda x, y: apply("hypot", x, y), z.real, z.imag),
    "angle": lambda call, z: call.map(lambda x, y: apply("atan2", y, x), z.real, z.imag),
    "view_as_real": _as_real,
}


def lower(name: str, call: Call, arguments: Sequence[Any]) -> Node | Complex:
    """An operator that takes or gives a complex tensor. `name` has any overload, and the call has the parts' type."""
    first, *rest = arguments
    plain = name.partition(".")[0].removesuffix("_copy")
    if plain == "complex":
        return Complex(*(views.broadcast(part, call.shape) for part in arguments))
    if isinstance(first, Complex) and plain in _TO_REAL:
        return _TO_REAL[plain](call, first)
    known = next((x for x in (name, plain) if x in _REARRANGING and name != "view.dtype"), None)
    if isinstance(first, Complex) and known:
        parts: list[Any] = [shapes.TABLE[known](call, part, *rest) for part in (first.real, first.imag)]
        return Complex(*(views.reshape(part, call.shape) for part in parts))
    raise UnsupportedError(REFUSAL)


TABLE: dict[str, Lowering] = {"view_as_real": _as_real}
