"""Sizes that depend on the data, such as that of `x[mask]`.

While a model is imported, such a size is an ordinary dim. padding.py then removes it from the graph.
"""

import itertools

from aitbuild.ir.graph import Node
from aitbuild.ir.index import Atom, Binary, Dim, Index, combine, const, product, term_interval, total

_numbers = itertools.count()


class Counted(Dim):
    bound: Index  # of the true dims alone
    value: Node  # an int64 with no axes, which lies within the range
    number: int  # its value depends only on those with lower numbers


def counted(value: Node, bound: Index, least: int = 0) -> Index:
    bound, number = bound_of(bound), next(_numbers)
    return Counted(f"count{number:09}", least, bound.high, bound, value, number).as_index


def counts_in(size: Index) -> list[Counted]:
    return [atom for atom in size.atoms if isinstance(atom, Counted)]


def bound_of(size: Index, is_upper: bool = True) -> Index:
    """In terms of the true dims alone."""

    def of_atom(atom: Atom, is_upper: bool) -> Index:
        if not counts_in(atom.as_index):
            return atom.as_index
        if isinstance(atom, Counted) and is_upper:
            return atom.bound
        if isinstance(atom, Binary) and atom.operator in ("min", "max"):
            return combine(atom.operator, bound_of(atom.left, is_upper), bound_of(atom.right, is_upper))
        if isinstance(atom, Binary) and atom.operator == "div" and not counts_in(atom.right):
            return bound_of(atom.left, is_upper) // atom.right
        return const(atom.interval[is_upper])

    def of_term(monomial: tuple[Atom, ...], factor: int) -> Index:
        is_signed = len(monomial) > 1 and any(atom.interval[0] < 0 for atom in monomial)
        if is_signed and any(counts_in(atom.as_index) for atom in monomial):
            return const(term_interval((monomial, factor))[is_upper])
        return product(of_atom(atom, is_upper == (factor > 0)) for atom in monomial) * factor

    return total(of_term(*term) for term in size.terms) if counts_in(size) else size
