"""Epilogues that read a second column of their matmul, as a rotation of queries and keys does.

The columns form pairs at one distance: with a distance of 32, column 5 goes with 37 and column 69 with 101.
"""

from collections.abc import Iterator

import numpy as np

from aitbuild.ir.graph import Node
from aitbuild.ir.index import Atom, Coord, Index
from aitbuild.ir.interpreter import INDEX_OPERATORS
from aitbuild.ir.scalar import Expr, Guard, Load, loads
from aitbuild.ir.shapes import coords, flatten
from aitbuild.kernels.common.group import Group

_Conditions = tuple[tuple[Index, bool], ...]  # each with whether it is known to be at least 0, or known not to be


def pair_distance(value: Expr, group: Group) -> int | None:
    """The distance at which the group has every member that `value` reads at hand, if there is one."""
    columns = group.shape[-1]
    column = Coord(columns, "i1")
    own = np.arange(int(columns))
    variables: dict[Atom, object] = {column: own}
    others = []
    for read, conditions in _reads(value, group, ()):
        if read.offset is flatten(group.points[read.source], read.source.shape):
            continue
        wanted = read.offset - coords(group.shape)[0] * columns
        if not _is_in_order(read.source, group) or not _depends_only_on(wanted, column):
            return None
        read_columns = own * 0 + wanted.evaluate(variables, INDEX_OPERATORS)
        is_read = read_columns != own
        for condition, holds in conditions:
            if _depends_only_on(condition, column):
                is_read &= (condition.evaluate(variables, INDEX_OPERATORS) >= 0) == holds
        others.append((own[is_read], read_columns[is_read]))
    distances = {group.pair_distance, *(int(abs(read[0] - at[0])) for at, read in others if at.size)} - {0}
    if len(distances) != 1 or int(columns) % (2 * (distance := distances.pop())):
        return None
    are_partners = (read == np.where(at // distance % 2, at - distance, at + distance) for at, read in others)
    return distance if all(map(np.all, are_partners)) else None


def _reads(value: Expr, group: Group, conditions: _Conditions) -> Iterator[tuple[Load, _Conditions]]:
    """Its loads of the group's members, each with what is known wherever it is evaluated."""
    seen, pending = set(), [(value, conditions)]
    while pending:
        if (item := pending.pop()) in seen:
            continue
        seen.add(item)
        part, known = item
        if isinstance(part, Load) and part.source in group.points:
            yield part, known
        if isinstance(part, Guard):
            failed = ((part.conditions[0], False),) if len(part.conditions) == 1 else ()
            pending += [
                (part.inside, known + tuple((x, True) for x in part.conditions)),
                (part.outside, known + failed),
            ]
        else:
            pending += [(child, known) for child in part.children]


def _is_in_order(member: Node, group: Group) -> bool:
    """Whether it lies as the matmul's result does, and follows from that result's one column alone."""
    place = flatten(coords(group.shape), group.shape)
    if flatten(group.points[member], member.shape) is not place:
        return False
    reads = [] if member is group.anchor else [x for x in loads(group.values[member]) if x.source in group.points]
    return all(read.offset is place and _is_in_order(read.source, group) for read in reads)


def _depends_only_on(value: Index, column: Coord) -> bool:
    return all(atom is column or atom.parts for atom in value.atoms)
