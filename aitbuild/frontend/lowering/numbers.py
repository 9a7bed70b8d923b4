"""Python's arithmetic on numbers that `item` takes from tensors. Each stays a tensor with no axes."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from aitbuild.dtypes import BOOL, FLOAT64, INT64
from aitbuild.frontend.lowering.call import Call, Value
from aitbuild.frontend.tensors import DATA_DEPENDENT, UnsupportedError
from aitbuild.ir import views
from aitbuild.ir.graph import Node
from aitbuild.ir.scalar import apply

_TYPES = {torch.SymInt: INT64, torch.SymFloat: FLOAT64, torch.SymBool: BOOL}
_CONVERSIONS = (torch.ops.aten.item.default, torch.ops.aten._local_scalar_dense.default, torch.sym_float, math.trunc)
_PRIMITIVES: dict[Callable[..., Any], str] = {
    **{getattr(operator, name): name for name in ("add", "sub", "mul", "neg", "abs", "pow")},
    operator.truediv: "div",
    operator.floordiv: "div_floor",
    operator.mod: "remainder",
    torch.sym_max: "maximum",
    torch.sym_min: "minimum",
    torch._sym_sqrt: "sqrt",  # type: ignore[attr-defined]
}


def lower_number(target: Any, example: Any, values: Sequence[Value]) -> Node:
    call = Call((), _TYPES[type(example)])
    if target in _CONVERSIONS and isinstance(values[0], Node):
        return call.converted(views.reshape(values[0], ()))
    if target not in _PRIMITIVES:
        raise UnsupportedError(DATA_DEPENDENT)
    return call.map(lambda *operands: apply(_PRIMITIVES[target], *operands), *values)
