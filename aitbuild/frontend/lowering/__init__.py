"""The table from ATen operators to the functions that lower them. Each family of operators has a file."""

import torch

from aitbuild.frontend.lowering import (
    boxes,
    complex_numbers,
    convolution,
    creation,
    experts,
    fourier,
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
    selections,
    shapes,
    sorting,
    special,
    tokens,
)
from aitbuild.frontend.lowering.call import Lowering
from aitbuild.frontend.lowering.resizing import nearest

_FAMILIES = (
    *(creation, shapes, pointwise, reductions, norms, linear, losses),
    *(convolution, pooling, resizing, sampling, indexing, scatters, searching, sorting, experts, selections),
    special,
)
# A key is an overload, such as "max.other", or an operator's name for the overloads listed in `_PLAIN`.
TABLE: dict[str, Lowering] = {name: lowering for family in _FAMILIES for name, lowering in family.TABLE.items()}
_ALIASES = experts.ALIASES | boxes.ALIASES | selections.ALIASES  # for operators outside ATen
_PLAIN = ("default", "Tensor", "Scalar", "Tensor_Tensor", "Tensor_Scalar", "Scalar_Tensor", "int")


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
        return _ALIASES.get(target.name())
    name, overload = name_of(target), target.__name__.split(".")[1]
    return TABLE.get(f"{name}.{overload}") or (TABLE.get(name) if overload in _PLAIN else None)


def name_of(target: object) -> str:
    """Of an ATen operator, without its overload. A view's copying form goes by the view's name."""
    if not isinstance(target, torch._ops.OpOverload) or target.namespace != "aten":
        return ""
    name = target.__name__.split(".")[0]
    return name.removesuffix("_copy") if torch.Tag.view_copy in target.tags else name


def is_lowered(target: object) -> bool:
    return lowering_of(target) is not None or name_of(target) in (*complex_numbers.OPERATORS, *fourier.TABLE)
