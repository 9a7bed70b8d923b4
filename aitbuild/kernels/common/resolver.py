"""Gives a kernel kind a group's work in terms of the kind's own batches, rows and columns."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace

from aitbuild.ir import graph as ir
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, ZERO, Index, product, total
from aitbuild.ir.scalar import Accumulator, Expr, Load, Partner, Reduced, Substitution, apply, cast, from_index, where
from aitbuild.ir.shapes import Point, binding, flatten, unflatten
from aitbuild.kernels.common.group import Group
from aitbuild.kernels.common.spec import Domain, Partial, Reduction, Store


@dataclass(frozen=True)
class Resolved:
    stores: tuple[Store, ...]
    reductions: tuple[Reduction, ...]
    partials: tuple[Partial, ...]
    row_stores: tuple[Store, ...]  # once for each row
    scatters: tuple[Store, ...]  # at places that the data chooses


@dataclass(frozen=True)
class Resolver:
    group: Group
    stored: Container[Node]  # the tensors that later kernels or the caller need
    destinations: Mapping[Node, tuple[Node, Index]]  # those that are written into another, at an offset
    aliases: Mapping[Node, Node]  # those that take over another's memory

    @property
    def anchor(self) -> Node:
        assert self.group.anchor is not None
        return self.group.anchor

    def prologue(self, name: str, point: Point) -> Expr:
        """An operand's element at a point of that operand, with the cheap work that leads up to it."""
        return Substitution(binding(self.anchor.operand(name).shape, point))(self.group.prologues[name])

    def rows_along(self, inner_axes: tuple[int, ...], batch_axes: int = 0) -> tuple[Domain, Point]:
        """The other axes number the rows, or the batches if they are among the first `batch_axes`."""
        shape = self.group.shape
        roles = ["column" if i in inner_axes else "batch" if i < batch_axes else "row" for i in range(len(shape))]
        parts = [
            tuple(size if own == role else ONE for size, own in zip(shape, roles, strict=True))
            for role in ("batch", "row", "column")
        ]
        domain = Domain(*map(product, parts))
        points = map(unflatten, (x.as_index for x in (domain.batch, domain.row, domain.column)), parts)
        return domain, tuple(map(total, zip(*points, strict=True)))

    def resolve(self, point: Point, domain: Domain) -> Resolved:
        """What the group does when it is at `point`, with its members' values put in for their loads."""
        group = self.group
        values: dict[Node, Expr] = {}
        if group.anchor is not None:
            values[group.anchor] = Accumulator(group.anchor.dtype.arithmetic)

        def as_loaded(read: Expr) -> Expr | None:
            """What is stored is rounded, for this kernel's readers as for later ones."""
            if not isinstance(read, Load) or read.source not in values:
                return None
            value = values[read.source]
            if group.pair_distance and read.offset is not flatten(group.points[read.source], read.source.shape):
                value = _in_column(move.index(read.offset) - domain.row.as_index * domain.columns, value, domain)
            return cast(value, read.source.dtype) if read.source in self.stored else value

        move = Substitution(binding(group.shape, point), as_loaded)
        reductions: list[Reduction] = []
        for node, value in group.values.items():
            values[node] = move(value)
            if isinstance(node.op, ir.Reduce):
                reductions.append(Reduction(node.op.kind, values[node]))
                values[node] = Reduced(values[node].dtype, len(reductions) - 1)
        stores: list[Store] = []
        row_stores: list[Store] = []
        for node, position in group.points.items():
            if node in self.stored:
                target, start = self.destinations.get(node, (node, ZERO))
                offset = flatten(position, target.shape[target.rank - node.rank :])  # it may be a part of the target
                store = Store(target, start + move.index(offset), values[node])
                (row_stores if reductions and node.size is domain.all_rows else stores).append(store)
        partials = (replace(x, value=move(x.value)) for x in group.partials if x.target in self.stored)
        scatters = (Store(x.node, move.index(x.place), move(x.update)) for x in group.scatters)
        return Resolved(tuple(stores), tuple(reductions), tuple(partials), tuple(row_stores), tuple(scatters))


def _in_column(column: Index, value: Expr, domain: Domain) -> Expr:
    """An epilogue's value in a column that is either the one being computed or its partner."""
    is_own = apply("equal", from_index(column), from_index(domain.column.as_index))

    def result_there(part: Expr) -> Expr | None:
        return where(is_own, part, Partner(part.dtype)) if isinstance(part, Accumulator) else None

    return Substitution({domain.column: column}, result_there)(value)
