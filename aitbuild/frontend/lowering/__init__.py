"""The table from ATen operators to the functions that lower them. Each family of operators has a file."""

import torch

from aitbuild.frontend.lowering import (
    complex_numbers,
    convolution,
    creation,
    experts,
    indexing,
    linear,
    losses,
    norms,
    pointwise,
    pooling,
    recurrent,
    reductions,
    resizing,
    sampling,
    scatters,
    searching,
    shapes,
    sorting,
    tokens,
)
from aitbuild.frontend.lowering.call import Lowering
from aitbuild.frontend.lowering.resizing import nearest

_FAMILIES = (
    *(creation, shapes, pointwise, reductions, norms, linear, losses),
    *(convolution, pooling, resizing, sampling, indexing, scatters, searching, sorting, experts, complex_numbers),
)
# A key is an overload, such as "max.other", or an operator's name for the overloads listed in `_PLAIN`.
TABLE: dict[str, Lowering] = {name: lowering for family in _FAMILIES for name, lowering in family.TABLE.items()}
_PLAIN = ("default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "int")


def lowering_of(target: object) -> Lowering | None:
    if target is recurrent.OPERATOR:
        return recurrent.lower
    if target is nearest.OPERATOR:
        return nearest.lower
    if target is tokens.OPERATOR:
        return tokens.lower
    if not isinstance(target, torch._ops.OpOverload):
        return None
    if target.namespace != "aten":
        return experts.ALIASES.get(target.name())
    name, overload = target.__name__.split(".")
    if torch.Tag.view_copy in target.tags:
        name = name.removesuffix("_copy")
    return TABLE.get(f"{name}.{overload}") or (TABLE.get(name) if overload in _PLAIN else None)
