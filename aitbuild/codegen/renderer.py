"""Scalar and index expressions as C++ statements, for every back end."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

from aitbuild.formats.dtypes import FLOAT32, DType
from aitbuild.ir import scalar
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Atom, Binary, Coord, Dim, Index, is_nonnegative, term_interval
from aitbuild.ir.scalar import Expr, Indirect, coords_of

_C_TYPES = {"float16": "ait::f16", "bfloat16": "ait::bf16", "float8_e4m3fn": "ait::f8"}
_C_TYPES |= {"float32": "float", "float64": "double", "bool": "bool"}
_INFIX = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
_FLOAT_INFIX = _INFIX | {"div": "/"}


def c_type(dtype: DType) -> str:
    return _C_TYPES.get(dtype.name, f"{dtype.name}_t")


def narrowed(value: str, dtype: DType) -> str:
    """A value in its arithmetic type, converted for storing as `dtype`."""
    return f"ait::to_{dtype.name}({value})" if dtype.is_narrow else value


def widened(value: str, dtype: DType) -> str:
    return f"ait::widen({value})" if dtype.is_narrow else value


def literal(value: scalar.Number, dtype: DType) -> str:
    if dtype.kind == "bool":
        return "true" if value else "false"
    if dtype.kind == "int":
        return f"{c_type(dtype)}({'INT64_MIN' if value == -(2**63) else value})"
    if math.isfinite(value):
        digits = repr(float(value)) if dtype.size == 8 else f"{float(f'{value:.9g}')!r}f"
        return f"({digits})" if digits.startswith("-") else digits
    return f"{c_type(dtype)}({'AIT_NAN' if math.isnan(value) else '-AIT_INFINITY' if value < 0 else 'AIT_INFINITY'})"


class Symbols:
    """A kernel's parameters, named in order of first use, so that equal layers give equal text."""

    def __init__(self, accumulator: str = "", blends: bool = False, narrows_indices: bool = False) -> None:
        self.narrows_indices = narrows_indices  # to 32 bits, where that is safe
        self.blends = blends  # whether a choice that is the same throughout a loop is made with a mask
        self.accumulator = accumulator  # how an epilogue reads the anchor's result
        self.reads: dict[Node, str] = {}
        self.writes: dict[Node, str] = {}
        self.dims: dict[Dim, str] = {}
        self.indices: list[Indirect] = []  # that come from data, and so are checked
        self.requirements: dict[str, str] = {}  # the message of each of the model's checks, and its flag
        self.may_overflow: list[Node] = []  # the tensors that it stores in a checked type
        self.looks_ahead = False  # whether its last pointer and its last dim say which weights to prefetch
        self.largest_index = 0

    def read(self, node: Node) -> str:
        return self.reads.setdefault(node, f"x{len(self.reads)}")

    def write(self, node: Node) -> str:
        return self.writes.setdefault(node, f"y{len(self.writes)}")

    @property
    def flags(self) -> list[str]:
        """The pointers through which the kernel reports faults. They follow the tensors."""
        overflow, index = ["overflow"] if self.may_overflow else [], ["fault"] if self.indices else []
        return [*self.requirements.values(), *overflow, *index]

    @property
    def simd_pragma(self) -> str:
        """For a CPU's loop whose stores have been written."""
        return "#pragma omp simd" + (" reduction(|:overflowed)" if self.may_overflow else "")

    def size(self, value: Index) -> str:
        """An expression that needs no statement before it."""
        return self.format(value, self._inline_atom)

    def format(self, value: Index, spell: Callable[[Atom], str]) -> str:
        magnitude = sum(max(map(abs, term_interval(term))) for term in value.terms)
        self.largest_index = max(self.largest_index, magnitude)
        return value.format(spell)

    def _inline_atom(self, atom: Atom) -> str:
        if isinstance(atom, Dim):
            return self.dims.setdefault(atom, f"d{len(self.dims)}")
        return binary_call(atom, self.size) if isinstance(atom, Binary) else atom.text


def binary_call(atom: Binary, spell: Callable[[Index], str]) -> str:
    signed = "floor_" if atom.operator in ("div", "mod") and not is_nonnegative(atom.left) else ""
    left, right = spell(atom.left), spell(atom.right)
    if atom.operator in ("div", "mod") and atom.right.low < 1:
        right = f"ait::index_max<index>({right}, 1)"  # it may be computed for a loop that turns out to be empty
    return f"ait::index_{signed}{atom.operator}<index>({left}, {right})"


class Scope:
    """A block of statements. Each value is computed once, outside every loop that it does not depend on."""

    def __init__(self, symbols: Symbols, parent: Scope | None = None, loop: Iterable[Coord] | None = None) -> None:
        self.symbols = symbols
        self.lines: list[str] = []
        self.known: dict[Expr | Atom, str] = {}
        self._parent = parent
        self._loop = None if loop is None else frozenset([*loop, scalar.INNERMOST])
        self._numbers: Iterator[int] = itertools.count() if parent is None else parent._numbers

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    @property
    def text_with_stores(self) -> str:
        """The body of a function that stores. It reports an overflow once, so that its loops need no branch."""
        if not self.symbols.may_overflow:
            return self.text
        return "\n".join(["int overflowed = 0;", *self.lines, "if (overflowed) ait::report(overflow);"])

    def loop(self, *variables: Coord) -> Scope:
        return Scope(self.symbols, self, variables)

    def add_block(self, opening: str, inner: Scope, closing: str = "}") -> None:
        self.lines += [opening, *(f"  {line}" for line in inner.lines), closing]

    def value(self, expr: Expr) -> str:
        if isinstance(expr, scalar.Const):
            return literal(expr.value, expr.dtype)
        if isinstance(expr, scalar.Partner):
            return "partner"
        if isinstance(expr, scalar.Accumulator):
            return self.symbols.accumulator
        if isinstance(expr, scalar.Reduced):
            return f"r{expr.number}"
        if (name := self._find(expr)) is None:
            home = self._home(expr.coords)
            if isinstance(expr, scalar.Guard):
                name = home._branch(expr)
            else:
                name = home._define(c_type(expr.dtype), home._compute(expr))
            home.known[expr] = name
        return name

    def index(self, value: Index) -> str:
        return self.symbols.format(value, self._atom)

    def store(self, target: Node, offset: Index, value: Expr) -> None:
        result = self.as_stored(self.value(value), target)
        self.lines.append(f"{self.symbols.write(target)}[{self.index(offset)}] = {result};")

    def as_stored(self, value: str, target: Node) -> str:
        if target.dtype.is_checked:
            self.symbols.may_overflow.append(target)
            self.lines.append(f"overflowed |= ait::overflows_float16({value});")
        return narrowed(value, target.dtype)

    def returning(self, value: Expr) -> str:
        """The body of a function that computes the value."""
        result = self.value(value)
        return "\n".join([*self.lines, f"return {result};"])

    def fresh_name(self) -> str:
        return f"t{next(self._numbers)}"

    def _find(self, key: Expr | Atom) -> str | None:
        return self.known.get(key) or (self._parent._find(key) if self._parent else None)

    def _home(self, coords: frozenset[Coord]) -> Scope:
        """Nothing moves out of a branch, where it might read out of bounds."""
        if self._parent is None or self._loop is None or self._loop & coords:
            return self
        return self._parent._home(coords)

    def _define(self, type_name: str, initialiser: str) -> str:
        name = self.fresh_name()
        self.lines.append(f"const {type_name} {name} = {initialiser};")
        return name

    def _atom(self, atom: Atom) -> str:
        if not isinstance(atom, Binary | Indirect):
            return self.symbols.size(Index((((atom,), 1),)))
        if (name := self._find(atom)) is None:
            home = self._home(coords_of(atom.as_index))
            text = binary_call(atom, home.index) if isinstance(atom, Binary) else home._checked(atom)
            name = home.known[atom] = home._define("index", text)
        return name

    def _checked(self, atom: Indirect) -> str:
        self.symbols.indices.append(atom)
        function = "wrapped_index" if atom.wraps else "checked_index"
        return f"ait::{function}<index>({self.value(atom.value)}, {self.index(atom.extent)}, fault)"

    def _compute(self, expr: Expr) -> str:
        match expr:
            case scalar.Load():
                return widened(f"{self.symbols.read(expr.source)}[{self.index(expr.offset)}]", expr.source.dtype)
            case scalar.IndexValue():
                return self.index(expr.value)
            case scalar.Required():
                flag = self.symbols.requirements.setdefault(expr.message, f"failed{len(self.symbols.requirements)}")
                return f"ait::required({self.value(expr.condition)}, {flag})"
            case scalar.Bits():
                bits = f"{c_type(expr.source)}({narrowed(self.value(expr.value), expr.source)})"
                return widened(f"ait::bit_cast<{c_type(expr.target)}>({bits})", expr.target)
            case scalar.Cast() if expr.target.is_checked:
                return f"ait::round_if_it_fits_float16({self.value(expr.value)})"
            case scalar.Cast():
                converted = f"ait::convert<{c_type(expr.dtype)}>({self.value(expr.value)})"
                return widened(narrowed(converted, expr.target), expr.target)
            case scalar.Apply(primitive="where", args=(condition, chosen, other)) if self._blends(expr, condition):
                mask = self._home(condition.coords)._define("uint32_t", f"ait::mask_of({self.value(condition)})")
                return f"ait::blend({mask}, {self.value(chosen)}, {self.value(other)})"
            case scalar.Apply(
                primitive="add",
                args=(scalar.Apply(primitive="erf" | "tanh") as inner, scalar.Const(value=1))
                | (scalar.Const(value=1), scalar.Apply(primitive="erf" | "tanh") as inner),
            ) if expr.dtype == FLOAT32:
                return f"ait::one_plus_{inner.primitive}({self.value(inner.args[0])})"
            case scalar.Apply(primitive="minimum" | "maximum", args=(scalar.Const() as bound, x)) if self._blends(
                expr, bound
            ) and not math.isnan(bound.value):
                hidden = self._home(bound.coords)._define("float", f"ait::hidden({self.value(bound)})")
                return f"ait::{'at_most' if expr.primitive == 'minimum' else 'at_least'}({hidden}, {self.value(x)})"
            case scalar.Apply(primitive="mul", args=(x, gate)) if expr.dtype == FLOAT32 and gate is scalar.sigmoid(x):
                return f"ait::silu({self.value(x)})"
            case scalar.Apply():
                args = [self.value(arg) for arg in expr.args]
                infix = _FLOAT_INFIX if expr.args[0].dtype.kind == "float" else _INFIX
                if expr.primitive in infix:
                    return f" {infix[expr.primitive]} ".join(args)
                return (
                    "{} ? {} : {}".format(*args)
                    if expr.primitive == "where"
                    else f"ait::{expr.primitive}({', '.join(args)})"
                )
        raise TypeError(f"{expr} has no meaning in this kernel")

    def _blends(self, choice: Expr, condition: Expr) -> bool:
        return self.symbols.blends and choice.dtype == FLOAT32 and self._home(condition.coords) is not self

    def _branch(self, guard: scalar.Guard) -> str:
        condition = " && ".join(f"{self.index(value)} >= 0" for value in guard.conditions)
        name = self.fresh_name()
        inside, outside = Scope(self.symbols, self), Scope(self.symbols, self)
        for scope, value in ((inside, guard.inside), (outside, guard.outside)):
            result = scope.value(value)
            scope.lines.append(f"{name} = {result};")
        self.lines.append(f"{c_type(guard.dtype)} {name};")
        self.add_block(f"if ({condition}) {{", inside, "} else {")
        self.lines += [*(f"  {line}" for line in outside.lines), "}"]
        return name
