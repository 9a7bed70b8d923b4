"""Scalar expressions: how one element is computed. A fused kernel, and any epilogue, is one of these."""

from __future__ import annotations

import functools
import math
import operator
import struct
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

from aitbuild.formats.dtypes import BOOL, FLOAT32, INT64, DType
from aitbuild.ir.index import Atom, Coord, Index, Position, index, is_nonnegative, is_within
from aitbuild.ir.interning import Interned

if TYPE_CHECKING:
    from aitbuild.ir.graph import Node

Number = bool | int | float
INNERMOST = Coord(index(2), "innermost")  # what depends on this changes in every loop

# A primitive also has a function of its name in static/kernels/math.h and a row in the interpreter.
CHEAP = ("add", "sub", "mul", "neg", "abs", "minimum", "maximum", "floor", "ceil", "trunc", "round", "where")
BITWISE = ("bit_and", "bit_or", "bit_xor", "bit_not", "left_shift", "right_shift", "copysign")
COMPARISONS = ("equal", "not_equal", "less", "less_equal")
COSTLY = ("div", "div_floor", "remainder", "fmod", "pow", "atan2", "hypot")
FUNCTIONS = (
    *("sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "erf", "erfc", "lgamma"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
COST = dict.fromkeys(CHEAP + BITWISE + COMPARISONS, 1) | dict.fromkeys(COSTLY + FUNCTIONS, 10)


class Expr(Interned):
    dtype: DType  # never a half type: those are for storage

    @property
    def operands(self) -> tuple[Expr, ...]:
        return ()

    @property
    def indices(self) -> tuple[Index, ...]:
        return ()

    @cached_property
    def children(self) -> tuple[Expr, ...]:
        """The operands, and the expressions whose values serve as indices."""
        atoms = (atom for value in self.indices for atom in value.atoms)
        return (*self.operands, *(atom.value for atom in atoms if isinstance(atom, Indirect)))

    @cached_property
    def coords(self) -> frozenset[Coord]:
        own = frozenset().union(*map(coords_of, self.indices))
        return own.union(*(operand.coords for operand in self.operands))

    def __add__(self, other: Expr | Number) -> Expr:
        return apply("add", self, other)

    def __sub__(self, other: Expr | Number) -> Expr:
        return apply("sub", self, other)

    def __mul__(self, other: Expr | Number) -> Expr:
        return apply("mul", self, other)

    def __truediv__(self, other: Expr | Number) -> Expr:
        return apply("div", self, other)

    def __neg__(self) -> Expr:
        return apply("neg", self)


class Const(Expr):
    value: Number

    def __str__(self) -> str:
        return repr(self.value)


class Operand(Expr):
    """In a map: the element, at the same point, of the node's argument."""

    number: int

    def __str__(self) -> str:
        return f"${self.number}"


class IndexValue(Expr):
    value: Index

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.value,)

    def __str__(self) -> str:
        return f"index({self.value})"


class Apply(Expr):
    primitive: str
    args: tuple[Expr, ...]

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.args

    def __str__(self) -> str:
        return f"{self.primitive}({', '.join(map(str, self.args))})"


class Cast(Expr):
    """Conversion to `target`, with its rounding."""

    target: DType
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)

    def __str__(self) -> str:
        return f"{self.target}({self.value})"


class Bits(Expr):
    """The `target` that has the same bits as the value has as a `source`."""

    source: DType
    target: DType
    value: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.value,)

    def __str__(self) -> str:
        return f"bits_as_{self.target}({self.value})"


class Required(Expr):
    """A condition's value. Evaluating it fails the call with the message if it is false."""

    condition: Expr
    message: str

    @property
    def operands(self) -> tuple[Expr, ...]:
        return (self.condition,)


class Guard(Expr):
    """`inside` where every condition is at least 0, else `outside`. Only the chosen one is evaluated."""

    conditions: tuple[Index, ...]
    inside: Expr
    outside: Expr

    @property
    def operands(self) -> tuple[Expr, ...]:
        return self.inside, self.outside

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.conditions


class Load(Expr):
    """The element of a tensor at a row-major offset."""

    source: Node
    offset: Index

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.offset,)


class Accumulator(Expr):
    """In an epilogue: the anchor's result at the point that the kernel is visiting."""

    @cached_property
    def coords(self) -> frozenset[Coord]:
        return frozenset([INNERMOST])


class Partner(Accumulator):
    """In an epilogue that has columns in pairs: the anchor's result in the pair's other column."""


class Reduced(Expr):
    """In a kernel over rows: the result of one of its reductions."""

    number: int


class Indirect(Position):
    """An index that is read from data. It is checked against the extent at run time."""

    value: Expr
    wraps: bool  # negative values count from the end

    @cached_property
    def as_index(self) -> Index:
        return Index((((self,), 1),))  # even with one valid value, so that the check stays

    def __str__(self) -> str:
        return f"~{self.extent}"


def coords_of(value: Index) -> frozenset[Coord]:
    direct = frozenset(atom for atom in value.positions if isinstance(atom, Coord))
    return direct.union(*(atom.value.coords for atom in value.positions if isinstance(atom, Indirect)))


def constant(value: Number, dtype: DType) -> Const:
    dtype = dtype.arithmetic
    if dtype.kind == "bool":
        return Const(dtype, bool(value))
    if dtype.kind == "int":
        low, high = dtype.limits
        return Const(dtype, (int(value) - low) % (high - low + 1) + low)
    if dtype == FLOAT32:
        try:
            value = struct.unpack("f", struct.pack("f", value))[0]
        except OverflowError:
            value = math.copysign(math.inf, value)
    return Const(dtype, float(value))


TRUE: Expr = constant(True, BOOL)
FALSE: Expr = constant(False, BOOL)


def any_of(*conditions: Expr) -> Expr:
    return functools.reduce(functools.partial(apply, "bit_or"), conditions, FALSE)


def all_of(*conditions: Expr) -> Expr:
    return functools.reduce(functools.partial(apply, "bit_and"), conditions, TRUE)


def negated(condition: Expr) -> Expr:
    return constant(not condition.value, BOOL) if isinstance(condition, Const) else apply("bit_not", condition)


def from_index(value: Index) -> Expr:
    return constant(int(value), INT64) if value.is_const else IndexValue(INT64, value)


def to_index(value: Expr, extent: Index, wraps: bool) -> Index:
    known = _known_index(value)
    if known is not None and is_within(known, extent):
        return known
    return Indirect(extent, cast(value, INT64), wraps).as_index


def cast(value: Expr, target: DType) -> Expr:
    if value.dtype == target or (isinstance(value, Cast) and value.target == target):
        return value
    if isinstance(value, Const) and math.isfinite(value.value) and (not target.is_narrow or value.value in (0, 1)):
        return constant(value.value, target)
    return Cast(target.arithmetic, target, value)


def guard(conditions: tuple[Index, ...], inside: Callable[[], Expr], outside: Callable[[], Expr]) -> Expr:
    if any(is_nonnegative(-1 - condition) for condition in conditions):
        return outside()
    undecided = tuple(condition for condition in conditions if not is_nonnegative(condition))
    chosen = inside()
    if not undecided:
        return chosen
    other = outside()
    return other if _agree_at_edge(undecided[0], chosen, other) else Guard(chosen.dtype, undecided, chosen, other)


def where(condition: Expr, chosen: Expr | Number, other: Expr | Number) -> Expr:
    branches = _alike(chosen, other)
    if isinstance(condition, Const) or branches[0] is branches[1]:
        return branches[isinstance(condition, Const) and not condition.value]
    return Apply(branches[0].dtype, "where", (condition, *branches))


def apply(primitive: str, *values: Expr | Number) -> Expr:
    """A primitive on operands of one type. Plain numbers take that type."""
    if primitive == "where" and isinstance(values[0], Expr):
        return where(*values)  # type: ignore[arg-type]
    args = _alike(*values)
    dtype = BOOL if primitive in COMPARISONS else args[0].dtype
    return _fold_indices(primitive, args) or _fold_identity(primitive, args) or Apply(dtype, primitive, args)


def walk(*roots: Expr) -> Iterator[Expr]:
    """Each distinct subexpression once, in a fixed order."""
    seen: set[Expr] = set()
    pending = list(reversed(roots))
    while pending:
        if (value := pending.pop()) not in seen:
            seen.add(value)
            yield value
            pending.extend(reversed(value.children))


def loads(*roots: Expr) -> list[Load]:
    return [value for value in walk(*roots) if isinstance(value, Load)]


class Substitution:
    """Replaces coordinates and subexpressions throughout an expression, and simplifies the result."""

    def __init__(self, values: Mapping[Atom, Index], replace: Callable[[Expr], Expr | None] = lambda _: None) -> None:
        self._values = values
        self._replace = replace
        self._done: dict[Expr, Expr] = {}

    def __call__(self, value: Expr) -> Expr:
        if value not in self._done:
            self._done[value] = self._replace(value) or self._rebuild(value)
        return self._done[value]

    def index(self, value: Index) -> Index:
        return value.substitute(self._atom) if value.positions else value

    def _atom(self, atom: Atom) -> Index | None:
        if isinstance(atom, Indirect):
            return to_index(self(atom.value), atom.extent, atom.wraps)
        return self._values.get(atom)

    def _rebuild(self, value: Expr) -> Expr:
        indices = tuple(map(self.index, value.indices))
        match value:
            case Apply():
                return apply(value.primitive, *map(self, value.args))
            case Cast():
                return cast(self(value.value), value.target)
            case Bits():
                return Bits(value.dtype, value.source, value.target, self(value.value))
            case Required():
                return Required(value.dtype, self(value.condition), value.message)
            case Guard():
                return guard(indices, lambda: self(value.inside), lambda: self(value.outside))
            case IndexValue():
                return from_index(*indices)
            case Load():
                return Load(value.dtype, value.source, indices[0])
        return value


def _alike(*values: Expr | Number) -> tuple[Expr, ...]:
    [dtype] = {value.dtype for value in values if isinstance(value, Expr)}
    return tuple(value if isinstance(value, Expr) else constant(value, dtype) for value in values)


def _known_index(value: Expr) -> Index | None:
    if isinstance(value, Const) and value.dtype == INT64:
        return index(int(value.value))
    return value.value if isinstance(value, IndexValue) else None


def _agree_at_edge(condition: Index, inside: Expr, outside: Expr) -> bool:
    """Where the condition is met only at 0, as when an `arange` is joined to the number before it."""
    first, rest = _known_index(inside), _known_index(outside)
    if first is None or rest is None:
        return False
    return is_nonnegative(-condition) and rest - first in (condition, -condition)


def _fold_indices(primitive: str, args: tuple[Expr, ...]) -> Expr | None:
    """Keep arithmetic on `arange` symbolic, so that masks and gathers made from it need no memory."""
    known = [found for arg in args if (found := _known_index(arg)) is not None]
    if len(known) < len(args):
        return None
    if primitive in ("add", "sub", "mul", "neg"):
        result: Index = getattr(operator, primitive)(*known)
        return from_index(result) if max(map(abs, result.interval)) < 2**31 else None
    if primitive in ("less", "less_equal"):
        margin = known[1] - known[0] - (1 if primitive == "less" else 0)
        if is_nonnegative(margin) or is_nonnegative(-1 - margin):
            return constant(is_nonnegative(margin), BOOL)
    if primitive in ("equal", "not_equal") and (difference := known[1] - known[0]).is_const:
        return constant((int(difference) == 0) == (primitive == "equal"), BOOL)
    return None


def _fold_identity(primitive: str, args: tuple[Expr, ...]) -> Expr | None:
    if primitive not in ("mul", "bit_and", "bit_or"):
        return None
    for fixed, other in (args, args[::-1]):
        if isinstance(fixed, Const):
            if primitive == "mul" and fixed.value == 1:
                return other
            if primitive != "mul" and fixed.dtype == BOOL:
                return other if fixed.value == (primitive == "bit_and") else fixed
    return None


def sigmoid(x: Expr) -> Expr:
    return apply("div", 1, apply("exp", -x) + 1)
