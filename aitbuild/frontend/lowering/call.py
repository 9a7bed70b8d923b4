"""What every lowering works with.

A lowering takes a `Call` and then the operator's arguments in the order of its schema. A tensor
arrives as a `Node`, a symbolic size as an `Index`, and a number computed from sizes as an `Expr`.
A number taken from a tensor with `item` is a `Node` with no axes; or, where the schema has a size, an `Index`.
The importer converts the result to the type that torch gives it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from aitbuild.formats.dtypes import BOOL, DType
from aitbuild.frontend.tensors import DATA_DEPENDENT, UnsupportedError
from aitbuild.ir import ops, scalar, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Index
from aitbuild.ir.scalar import Expr, Number
from aitbuild.ir.shapes import Shape

Scalar = Number | Index | Expr
Value = Node | Scalar
Size = Index | int
Lowering = Callable[..., Node | Sequence[Node]]


def _no_constant(tensor: torch.Tensor) -> Node:
    raise TypeError("this call is no operator's")


@dataclass(frozen=True)
class Call:
    """The shape and type of the operator's (first) result."""

    shape: Shape
    dtype: DType
    name: str = ""  # no other call has it
    storage: Callable[[], tuple[Node, Index]] | None = None  # under the first argument in eager, and where that starts
    requirements: list[tuple[Node, str]] = field(default_factory=list)
    constant: Callable[[torch.Tensor], Node] = _no_constant  # makes a table one of the library's weights
    memo: dict[object, Any] = field(default_factory=dict)  # of the work that other calls may share

    def require_true(self, condition: Expr, message: str) -> None:
        """Of sizes, some of which may depend on the data."""
        if condition is not scalar.TRUE:
            self.require(ops.generate((), condition, BOOL), message)

    def require(self, condition: Node, message: str) -> None:
        """Where eager raises on its data: the library fails with AIT_CHECK_FAILED unless every element is true."""
        self.requirements.append((condition, message))

    def require_divisor(self, divisor: Value, message: str = "an integer is divided by zero") -> None:
        if isinstance(divisor, Node):
            self.require(ops.pointwise(lambda value: scalar.cast(value, BOOL), divisor), message)
        else:
            self.require_true(_is_nonzero(divisor), message)

    def converted(self, x: Node) -> Node:
        return x if x.dtype == self.dtype else ops.pointwise(lambda v: scalar.cast(v, self.dtype), x, dtype=self.dtype)

    def full(self, shape: Shape, value: Value) -> Node:
        if isinstance(value, Node):
            return views.broadcast(self.converted(value), shape)
        return ops.generate(shape, scalar.cast(as_expr(value, self.dtype), self.dtype), self.dtype)

    def map(self, function: Callable[..., Expr], *values: Value, types: Sequence[DType] | None = None) -> Node:
        """`function` of tensors and numbers, each converted first: to the result's type, unless `types` says."""
        tensors = [value for value in values if isinstance(value, Node)]

        def body(*elements: Expr) -> Expr:
            remaining = iter(elements)
            operands = (next(remaining) if isinstance(value, Node) else value for value in values)
            return function(*map(as_expr, operands, types or [self.dtype] * len(values)))

        if not tensors:
            return ops.generate(self.shape, body(), self.dtype)
        return ops.pointwise(body, *tensors, dtype=self.dtype)


def as_expr(value: Value, dtype: DType) -> Expr:
    if isinstance(value, Node):
        raise UnsupportedError(DATA_DEPENDENT)
    if isinstance(value, Index):
        value = scalar.from_index(value)
    return scalar.cast(value, dtype.arithmetic) if isinstance(value, Expr) else scalar.constant(value, dtype)


def _is_nonzero(value: Scalar) -> Expr:
    if isinstance(value, Index):
        return scalar.constant(True, BOOL) if value.low > 0 else scalar.cast(scalar.from_index(value), BOOL)
    return scalar.cast(value, BOOL) if isinstance(value, Expr) else scalar.constant(value, BOOL)


def fixed(value: Value, what: str) -> Number:
    if isinstance(value, Node):
        raise UnsupportedError(f"{what} that depends on the values in a tensor")
    if isinstance(value, Index) and value.is_const:
        return int(value)
    if isinstance(value, Index | Expr):
        raise UnsupportedError(f"{what} that depends on a dim")
    return value


def axes_of(x: Node, dims: int | Sequence[int] | None) -> list[int]:
    """Torch's `dim` arguments: negative ones count from the end, and none at all means every axis."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [dim % x.rank for dim in listed] if x.rank else []


def with_axis(x: Node, dim: int) -> tuple[Node, int]:
    """Torch lets a tensor with no axes stand for a vector."""
    x = views.with_rank(x, max(x.rank, 1))
    return x, dim % x.rank
