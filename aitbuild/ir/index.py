"""Bounded symbolic integers: the sizes of tensors and the positions within them.

An `Index` is a polynomial over atoms, kept in a canonical form. Division and modulo round down, and
their divisors are positive. Every rule here is fuzzed against brute force in the tests.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, cached_property
from typing import Any

from aitbuild.ir.interning import Interned

Interval = tuple[int, int]


class Atom(Interned):
    @property
    def interval(self) -> Interval:
        return 0, 0

    @property
    def parts(self) -> tuple[Index, ...]:
        """The expressions that this atom's value is computed from."""
        return ()

    def among(self, values: Mapping[Atom, Any]) -> Any:
        """Its value, given those of the dims and coordinates."""
        return values[self]

    @cached_property
    def text(self) -> str:
        return str(self)

    @cached_property
    def as_index(self) -> Index:
        low, high = self.interval
        return const(low) if low == high else Index((((self,), 1),))


class Dim(Atom):
    """A size that is chosen at run time."""

    name: str
    low: int
    high: int

    @property
    def interval(self) -> Interval:
        return self.low, self.high

    def __str__(self) -> str:
        return self.name


class Position(Atom):
    """Any value from 0 up to, and not including, `extent`."""

    extent: Index

    @property
    def interval(self) -> Interval:
        # Where there may be no value at all it never becomes a constant, or a load could leave an empty loop.
        return 0, max(self.extent.high - 1, 0 if self.extent.is_const else 1)


class Coord(Position):
    """A loop variable, or a coordinate along one axis."""

    name: str

    def __str__(self) -> str:
        return self.name


class Binary(Atom):
    operator: str  # one of OPERATORS
    left: Index
    right: Index

    @property
    def parts(self) -> tuple[Index, ...]:
        return self.left, self.right

    @cached_property
    def interval(self) -> Interval:
        left, right = self.left, self.right
        if self.operator == "mod":
            return 0, min(right.high - 1, left.high) if left.low >= 0 else right.high - 1
        divisors = (max(right.low, 1), max(right.high, 1)) if self.operator == "div" else right.interval
        corners = [OPERATORS[self.operator](a, b) for a in left.interval for b in divisors]
        return min(corners), max(corners)

    def __str__(self) -> str:
        return f"{self.operator}({self.left}, {self.right})"


OPERATORS: dict[str, Callable[[int, int], int]] = {
    "div": lambda a, b: a // b if b else 0,  # only the sizes of an empty tensor divide by zero
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
}
Monomial = tuple[Atom, ...]
Term = tuple[Monomial, int]


class Index(Interned):
    terms: tuple[Term, ...]

    @cached_property
    def interval(self) -> Interval:
        ranges = [term_interval(term) for term in self.terms]
        return sum(low for low, _ in ranges), sum(high for _, high in ranges)

    @property
    def low(self) -> int:
        return self.interval[0]

    @property
    def high(self) -> int:
        return self.interval[1]

    @property
    def is_const(self) -> bool:
        return all(not monomial for monomial, _ in self.terms)

    def __int__(self) -> int:
        if not self.is_const:
            raise ValueError(f"{self} is not known at build time")
        return self.low

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        """Every atom, at any depth, in a fixed order."""
        outer = [atom for monomial, _ in self.terms for atom in monomial]
        inner = [nested for atom in outer for part in atom.parts for nested in part.atoms]
        return tuple(dict.fromkeys(outer + inner))

    @cached_property
    def positions(self) -> frozenset[Position]:
        return frozenset(atom for atom in self.atoms if isinstance(atom, Position))

    def __add__(self, other: Index | int) -> Index:
        return _add(self, index(other))

    def __mul__(self, other: Index | int) -> Index:
        return _multiply(self, index(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -index(other)

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __floordiv__(self, other: Index | int) -> Index:
        return _divmod(self, index(other))[0]

    def __mod__(self, other: Index | int) -> Index:
        return _divmod(self, index(other))[1]

    def __str__(self) -> str:
        return self.format(lambda atom: atom.text)

    def format(self, spell: Callable[[Atom], str]) -> str:
        def product(monomial: Monomial, factor: int) -> str:
            return " * ".join([*map(spell, monomial), *([str(factor)] if factor != 1 or not monomial else [])])

        text = "".join(f" {'-' if n < 0 else '+'} {product(monomial, abs(n))}" for monomial, n in self.terms)
        return "0" if not text else text[3:] if text[1] == "+" else f"-{text[3:]}"

    def substitute(self, replace: Callable[[Atom], Index | None]) -> Index:
        """Replace the atoms for which `replace` gives an expression, and simplify again."""

        def visit(atom: Atom) -> Index:
            if (replacement := replace(atom)) is not None:
                return replacement
            if isinstance(atom, Binary):
                return combine(atom.operator, atom.left.substitute(replace), atom.right.substitute(replace))
            return atom.as_index

        return total(product(map(visit, monomial)) * factor for monomial, factor in self.terms)

    def evaluate(self, values: Mapping[Atom, Any], operators: Mapping[str, Callable[..., Any]] = OPERATORS) -> Any:
        def visit(atom: Atom) -> Any:
            if isinstance(atom, Binary):
                return operators[atom.operator](*(part.evaluate(values, operators) for part in atom.parts))
            return atom.among(values)

        return sum(math.prod(map(visit, monomial), start=factor) for monomial, factor in self.terms)


def const(value: int) -> Index:
    return Index((((), int(value)),) if value else ())


ZERO, ONE = const(0), const(1)


def index(value: Index | int) -> Index:
    return value if isinstance(value, Index) else const(value)


def coord(name: str, extent: Index | int) -> Index:
    return Coord(index(extent), name).as_index


def total(values: Iterable[Index]) -> Index:
    return _recombine(_collect(term for value in values for term in value.terms))


def product(values: Iterable[Index]) -> Index:
    return math.prod(values, start=ONE)


def ceil_div(value: Index, divisor: int) -> Index:
    return (value + divisor - 1) // divisor


def round_up(value: Index, multiple: int) -> Index:
    return ceil_div(value, multiple) * multiple


def combine(operator: str, left: Index, right: Index) -> Index:
    if operator in ("div", "mod"):
        return left // right if operator == "div" else left % right
    for small, large in ((left, right), (right, left)):
        if is_nonnegative(large - small):
            return small if operator == "min" else large
    return Binary(operator, *sorted((left, right), key=str)).as_index


def is_multiple(value: Index, divisor: int) -> bool:
    return all(factor % divisor == 0 for _, factor in value.terms)


def is_within(value: Index, extent: Index) -> bool:
    """Whether 0 <= value < extent can be proved."""
    return is_nonnegative(value) and is_nonnegative(extent - 1 - value)


@cache
def is_nonnegative(value: Index) -> bool:
    """Whether value >= 0 can be proved. False says nothing."""
    if value.low >= 0 or value.high < 0:
        return value.low >= 0
    # Counting each atom from its least value lets terms cancel, as in a*b - a.
    shifted: Counter[Monomial] = Counter()
    for monomial, factor in _bound(value, upper=False).terms:
        for kept in itertools.product((False, True), repeat=len(monomial)):
            lows = (atom.interval[0] for atom, keep in zip(monomial, kept, strict=True) if not keep)
            shifted[tuple(itertools.compress(monomial, kept))] += math.prod(lows, start=factor)
    worst = (
        factor * math.prod(atom.interval[1] - atom.interval[0] for atom in monomial)
        for monomial, factor in shifted.items()
        if factor < 0 or not monomial
    )
    return sum(worst) >= 0


def term_interval(term: Term) -> Interval:
    monomial, factor = term
    low = high = factor
    for atom in monomial:
        corners = [end * other for end in (low, high) for other in atom.interval]
        low, high = min(corners), max(corners)
    return low, high


def _bound(value: Index, upper: bool) -> Index:
    """A bound on `value` in terms of dims alone."""

    def of_atom(atom: Atom, upper: bool) -> Index:
        if not atom.as_index.positions:
            return atom.as_index
        if upper and isinstance(atom, Position):
            return atom.extent - 1
        if upper and isinstance(atom, Binary) and not atom.right.positions:
            if atom.operator == "mod":
                return atom.right - 1
            return combine(atom.operator, _bound(atom.left, upper), atom.right)
        return const(atom.interval[upper])

    def of_term(monomial: Monomial, factor: int) -> Index:
        if any(atom.interval[0] < 0 for atom in monomial):
            return const(term_interval((monomial, factor))[upper])
        return product(of_atom(atom, upper == (factor > 0)) for atom in monomial) * factor

    return total(of_term(*term) for term in value.terms) if value.positions else value


def _collect(terms: Iterable[Term]) -> Index:
    sums: Counter[Monomial] = Counter()
    for monomial, factor in terms:
        sums[monomial] += factor
    kept = [term for term in sums.items() if term[1]]
    return Index(tuple(sorted(kept, key=lambda term: (-len(term[0]), -abs(term[1]), [a.text for a in term[0]]))))


@cache
def _add(left: Index, right: Index) -> Index:
    return total((left, right))


@cache
def _multiply(left: Index, right: Index) -> Index:
    return _collect(
        (tuple(sorted(a + b, key=lambda atom: atom.text)), m * n) for a, m in left.terms for b, n in right.terms
    )


def _without(value: Index, part: Index) -> Index | None:
    """`value` less `part`, if every term of `part` stands in it."""
    if not set(part.terms) <= set(value.terms):
        return None
    return Index(tuple(term for term in value.terms if term not in part.terms))


def _operands(value: Index, operator: str) -> tuple[Index, Index] | None:
    match value.terms:
        case [((Binary() as atom,), 1)] if atom.operator == operator:
            return atom.left, atom.right
    return None


@cache
def _recombine(value: Index) -> Index:
    """Join what a reshape took apart: x//a*a + x%a is x, and x//a%b*a + x%a is x%(a*b)."""
    remainders = [atom for atom in value.atoms if isinstance(atom, Binary) and atom.operator == "mod"]
    for term, low in itertools.product(value.terms, remainders):
        if (scale := _divide_term(term, ((low,), 1))) is None:
            continue
        quotient = low.left // low.right
        joins = [(quotient, low.left)] + [
            (high.as_index, low.left % (low.right * high.right)) for high in remainders if high.left is quotient
        ]
        for upper, whole in joins:
            rest = _without(value, _collect((term, *(upper * low.right * scale).terms)))
            if rest is not None and upper is not ZERO and len(rest.terms) < len(value.terms) - 1:
                return rest + whole * scale
    return value


def _divide_term(term: Term, divisor: Term) -> Index | None:
    left, right = Counter(term[0]), Counter(divisor[0])
    if term[1] % divisor[1] or right - left:
        return None
    return Index(((tuple((left - right).elements()), term[1] // divisor[1]),))


def _split(value: Index, divisor: Index) -> tuple[Index, Index]:
    """A quotient and a rest with value == quotient*divisor + rest, found by looking at the terms."""
    quotient, rest = ZERO, value
    for term in value.terms:
        part = _divide_term(term, divisor.terms[0])
        if part is not None and (remaining := _without(rest, part * divisor)) is not None:
            quotient, rest = quotient + part, remaining
    return quotient, rest


def _proper_factors(value: Index, divisor: Index) -> Iterator[tuple[Index, Index]]:
    """Ways to write `divisor` as a product of two positive parts, of which one divides a term of `value`."""
    common = Counter(divisor.terms[0][0])
    for monomial, _ in divisor.terms:
        common &= Counter(monomial)
    scale = math.gcd(*(factor for _, factor in divisor.terms))
    for monomial, factor in value.terms:
        shared = Index(((tuple((common & Counter(monomial)).elements()), math.gcd(scale, factor)),))
        if shared is not ONE and shared is not divisor and shared.low > 0:
            yield shared, _split(divisor, shared)[0]
    if len(divisor.terms) > 1:
        outer = Index(((tuple(common.elements()), scale),))
        if outer is not ONE and outer.low > 0:
            yield _split(divisor, outer)[0], outer


@cache
def _divmod(value: Index, divisor: Index) -> tuple[Index, Index]:
    if divisor is ZERO:
        return ZERO, ZERO  # only an empty tensor divides by zero, and none of its positions is ever visited
    if value.is_const and divisor.is_const:
        return const(int(value) // int(divisor)), const(int(value) % int(divisor))
    whole, rest = _split(value, divisor)
    if is_within(rest, divisor):
        return whole, rest
    for factor, cofactor in _proper_factors(rest, divisor):
        upper, lower = _split(rest, factor)
        if upper is not ZERO and is_within(lower, factor):
            return whole + upper // cofactor, upper % cofactor * factor + lower
    quotient = Binary("div", rest, divisor).as_index
    if quotient.is_const:
        return whole + quotient, rest - quotient * divisor
    remainder = Binary("mod", rest, divisor).as_index
    if inner := _operands(rest, "div"):
        quotient = inner[0] // (inner[1] * divisor)
    elif inner := _operands(rest, "mod"):
        count, uneven = _split(inner[1], divisor)
        if uneven is ZERO:
            quotient, remainder = inner[0] // divisor % count, inner[0] % divisor
    return whole + quotient, remainder
