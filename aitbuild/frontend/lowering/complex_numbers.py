"""Complex tensors, each as a pair of real ones. A call that gives one has the type of its parts."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from torch.utils import _pytree as pytree

from aitbuild.formats.dtypes import BOOL
from aitbuild.frontend.lowering.call import Call, Value
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.scalar import Expr, apply, cast, constant, where

REFUSAL = "a complex tensor; return its view_as_real, abs, real or imag"


@dataclass(frozen=True)
class Complex:
    real: Node
    imag: Node

    @staticmethod
    def of(x: Node) -> "Complex":
        return Complex(x, ops.generate(x.shape, constant(0, x.dtype), x.dtype))

    @property
    def swapped(self) -> "Complex":
        return Complex(self.imag, self.real)

    def map(self, function: Callable[[Node], Node]) -> "Complex":
        return Complex(function(self.real), function(self.imag))


@dataclass(frozen=True)
class _Number:
    """One element."""

    real: Expr
    imag: Expr

    def __mul__(self, other: "_Number") -> "_Number":
        return _Number(self.real * other.real - self.imag * other.imag, self.real * other.imag + self.imag * other.real)

    def __truediv__(self, other: "_Number") -> "_Number":
        """Scaled first, so that no square overflows."""
        size = apply("maximum", apply("abs", other.real), apply("abs", other.imag))
        unit = _Number(other.real / size, -other.imag / size)
        top, bottom = self * unit, (unit.real * unit.real + unit.imag * unit.imag) * size
        return _Number(top.real / bottom, top.imag / bottom)

    @property
    def size(self) -> Expr:
        return apply("hypot", self.real, self.imag)

    @property
    def angle(self) -> Expr:
        return apply("atan2", self.imag, self.real)


def _polar(size: Expr, angle: Expr) -> _Number:
    return _Number(size * apply("cos", angle), size * apply("sin", angle))


def _exp(z: _Number) -> _Number:
    return _polar(apply("exp", z.real), z.imag)


def _log(z: _Number) -> _Number:
    return _Number(apply("log", z.size), z.angle)


def _power(z: _Number, by: _Number) -> _Number:
    result, is_zero = _exp(by * _log(z)), apply("equal", z.size, 0)
    at_zero = cast(apply("equal", by.size, 0), z.real.dtype)
    return _Number(where(is_zero, at_zero, result.real), where(is_zero, 0, result.imag))


def _is_equal(a: _Number, b: _Number) -> Expr:
    return apply("bit_and", apply("equal", a.real, b.real), apply("equal", a.imag, b.imag))


def _unit(z: _Number) -> _Number:
    return _Number(*(where(apply("equal", z.size, 0), 0, part / z.size) for part in (z.real, z.imag)))


def _sum(a: _Number, b: _Number, sign: int) -> _Number:
    return _Number(a.real + b.real * sign, a.imag + b.imag * sign)


_FORMULAS: dict[str, Callable[..., _Number | Expr]] = {
    "add": lambda a, b, alpha: _sum(a, b * alpha, 1),
    "sub": lambda a, b, alpha: _sum(a, b * alpha, -1),
    "rsub": lambda a, b, alpha: _sum(b, a * alpha, -1),
    "mul": operator.mul,
    "div": operator.truediv,
    "square": lambda z: z * z,
    "reciprocal": lambda z: _Number(constant(1, z.real.dtype), constant(0, z.real.dtype)) / z,
    "pow": _power,
    "sqrt": lambda z: _polar(apply("sqrt", z.size), z.angle * 0.5),
    "exp": _exp,
    "log": _log,
    "sgn": _unit,
    **dict.fromkeys(("_conj", "conj_physical", "_conj_physical"), lambda z: _Number(z.real, -z.imag)),
    "complex": lambda real, imag: _Number(real.real, imag.real),
    "polar": lambda size, angle: _polar(size.real, angle.real),
    "abs": lambda z: z.size,
    "angle": lambda z: z.angle,
    "eq": _is_equal,
    "ne": lambda a, b: apply("bit_not", _is_equal(a, b)),
}
_REARRANGING = (
    *("view", "_unsafe_view", "reshape", "flatten", "unflatten", "view_as", "reshape_as", "unsqueeze", "squeeze"),
    *("clone", "contiguous", "alias", "detach", "lift_fresh", "expand", "expand_as", "permute", "transpose", "t"),
    *("slice", "select", "narrow", "split_with_sizes", "unbind", "flip", "repeat", "diagonal", "unfold"),
    *("index", "index_select", "gather", "embedding", "masked_select"),
)
# The operators that work on each part alone, with the positions of the arguments that hold elements.
_BY_PARTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys((*_REARRANGING, "cat", "neg", "_neg_view", "sum", "mean", "cumsum", "_to_copy", "to"), (0,)),
    **dict.fromkeys(("copy", "slice_scatter", "select_scatter", "diagonal_scatter"), (0, 1)),
    **dict.fromkeys(("constant_pad_nd", "index_put", "masked_fill"), (0, 2)),
    **dict.fromkeys(("scatter", "scatter_add", "index_add"), (0, 3)),
    **dict.fromkeys(("zeros", "zeros_like", "new_zeros", "empty", "empty_like", "new_empty"), ()),
    **dict.fromkeys(("full", "full_like", "fill"), (1,)),
    "where": (1, 2),
    "scalar_tensor": (0,),
    "new_full": (2,),
    "type_as": (0,),
}
_PRODUCTS = ("mm", "bmm", "matmul", "mv", "dot")


def multiplied(a: Complex, b: Complex) -> Complex:
    def part(name: str) -> Node:
        return ops.pointwise(
            lambda *x: getattr(_Number(*x[:2]) * _Number(*x[2:]), name), a.real, a.imag, b.real, b.imag
        )

    return Complex(part("real"), part("imag"))


def from_pairs(x: Node) -> Complex:
    return Complex(*(views.reshape(views.narrow(x, -1, number, 1), x.shape[:-1]) for number in (0, 1)))


def _as_pairs(z: Complex) -> Node:
    return ops.concat([views.reshape(part, (*part.shape, 1)) for part in (z.real, z.imag)], z.real.rank)


_CONVERSIONS: dict[str, Callable[[Any], Node | Complex]] = {
    "view_as_real": _as_pairs,
    "view_as_complex": from_pairs,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
}
OPERATORS = ("complex", "polar", "_conj", "conj_physical", "_conj_physical", *_CONVERSIONS)


def lower(name: str, usual: Callable[..., Any] | None, call: Call, arguments: Sequence[Any], is_complex: bool) -> Any:
    """An operator that takes a complex tensor, or whose result `is_complex`. `usual` lowers it for real ones."""
    if name in _CONVERSIONS:
        return _CONVERSIONS[name](arguments[0])
    if any(isinstance(value, str) for value in arguments):  # a way of rounding, or a scatter's reduction
        raise UnsupportedError("it has no kernel for complex tensors")
    if name in _FORMULAS:
        return _by_formula(_FORMULAS[name], call, [value for value in arguments if value is not None], is_complex)
    if usual and name in _BY_PARTS and call.dtype != BOOL:
        real, imag = (usual(call, *_parts(arguments, _BY_PARTS[name], number)) for number in (0, 1))
        if not is_complex:
            return real
        return Complex(real, imag) if isinstance(real, Node) else list(map(Complex, real, imag))
    if usual and name in ("ones", "ones_like", "new_ones"):
        return Complex.of(usual(call)) if is_complex else usual(call)
    if usual and name in _PRODUCTS:
        a, b = arguments
        terms = [usual(call, x, y) for x in (a.real, a.imag) for y in (b.real, b.imag)]
        return Complex(call.map(operator.sub, terms[0], terms[3]), call.map(operator.add, terms[1], terms[2]))
    raise UnsupportedError("it has no kernel for complex tensors")


def _part(value: Any, number: int) -> Any:
    if isinstance(value, Node):
        value = Complex.of(value)
    return (value.real, value.imag)[number] if isinstance(value, Complex | complex) else (value, 0)[number]


def _parts(arguments: Sequence[Any], positions: Sequence[int], number: int) -> list[Any]:
    def chosen(position: int, value: Any) -> Any:
        is_split = position in positions or isinstance(value, Complex)
        return pytree.tree_map(lambda x: _part(x, number), value) if is_split else value

    return [chosen(position, value) for position, value in enumerate(arguments)]


def _by_formula(formula: Callable[..., Any], call: Call, values: Sequence[Any], is_complex: bool) -> Node | Complex:
    parts: list[Value] = [_part(value, number) for value in values for number in (0, 1)]
    tensors = [part.dtype for part in parts if isinstance(part, Node) and part.dtype.kind == "float"]
    dtype = call.dtype if call.dtype.kind == "float" else max(tensors, key=lambda dtype: dtype.size)

    def mapped(pick: Callable[[Any], Expr]) -> Node:
        def element(*x: Expr) -> Expr:
            return pick(formula(*map(_Number, x[::2], x[1::2])))

        return call.map(element, *parts, types=[dtype] * len(parts))

    return Complex(mapped(lambda z: z.real), mapped(lambda z: z.imag)) if is_complex else mapped(lambda x: x)


def each_node(function: Callable[[Node], Any], value: Any) -> Any:
    """The value, with what the function makes of each node in it."""
    if isinstance(value, Complex):
        return value.map(function)
    if isinstance(value, list | tuple):
        return [each_node(function, item) for item in value]
    return function(value) if isinstance(value, Node) else value
