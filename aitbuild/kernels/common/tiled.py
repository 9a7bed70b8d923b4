"""What matmuls, convolutions and attention share: a main loop over operands in rows, and an epilogue."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir.access import Rows, as_rows
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, ZERO, product, round_up
from aitbuild.ir.scalar import Expr, from_index, loads, to_index
from aitbuild.ir.shapes import Point, at, unflatten
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Domain, Partial, Spec


@dataclass(frozen=True, eq=False)
class Tiled(Spec):
    operands: Mapping[str, Rows]  # by the names that the skeleton has for them
    partials: tuple[Partial, ...] = field(default=(), kw_only=True)

    @property
    def whole_operands(self) -> list[Node]:
        return [rows.source for rows in self.operands.values()]

    @property
    def expressions(self) -> list[Expr]:
        choices = [from_index(rows.start) for rows in self.operands.values() if rows.is_chosen]
        return super().expressions + choices + self._reduced

    @property
    def written(self) -> list[Node]:
        return super().written + [partial.target for partial in self.partials]

    @property
    def _reduced(self) -> list[Expr]:
        return [partial.value for partial in self.partials]

    def partials_as_text(self, symbols: Symbols) -> list[tuple[str, bool, str]]:
        return [(x.kind.title(), x.along_row, symbols.write(x.target)) for x in self.partials]

    def sizes_and_operands(self, symbols: Symbols) -> dict[str, Any]:
        """The values with which kernel.j2 describes them."""

        def operand(rows: Rows) -> dict[str, str]:
            symbols.size(rows.source.size)
            pointer, scope = symbols.read(rows.source), Scope(symbols)
            start = scope.index(rows.start) if rows.is_chosen else symbols.size(rows.start)
            place = {"pointer": pointer, "start": start, "stride": symbols.size(rows.stride), "choice": scope.text}
            return {"type": c_type(rows.source.dtype), **place}

        sizes = self.domain.as_text(symbols)
        return {"sizes": sizes, "operands": {name: operand(rows) for name, rows in self.operands.items()}}

    def extents(self, symbols: Symbols) -> dict[str, str]:
        return {name: symbols.size(rows.source.size) for name, rows in self.operands.items()}


class Matrices:
    """An anchor's result as a batch of matrices, and where its operands' matrices lie."""

    def __init__(self, work: Resolver, machine: Capabilities) -> None:
        self._anchor, self._machine = work.anchor, machine
        shape = work.anchor.shape
        self.domain = Domain(product(shape[:-2]), *shape[-2:])
        self.batch = unflatten(self.domain.batch.as_index, shape[:-2])
        self.epilogue = work.resolve((*self.batch, self.domain.row.as_index, self.domain.column.as_index), self.domain)

    def rows(self, name: str) -> Rows:
        operand = self._anchor.operand(name)
        rows = as_rows(operand, self._machine.unit(operand.dtype).row_alignment)
        assert rows is not None, "the layout pass copies every operand that cannot be read in place"
        return replace(rows, start=at((rows.start,), operand.shape, self._corner(operand))[0])

    def packed(self, name: str) -> Rows:
        """Only its start has the usual meaning."""
        operand = self._anchor.operand(name)
        first = next(x for x in loads(through_views(operand, self._corner(operand))) if x.source is operand.base)
        alignment = self._machine.unit(operand.dtype).row_alignment
        return Rows(first.source, first.offset, round_up(operand.shape[-2], alignment))

    def _corner(self, operand: Node) -> Point:
        """The first element of the operand's matrix for the current batch."""
        sizes = operand.shape[-self._anchor.rank : -2]
        corner = (*(ZERO if size is ONE else i for size, i in zip(sizes, self.batch, strict=True)), ZERO, ZERO)
        if (choices := self._anchor.choices) and operand.rank > self._anchor.rank:
            return (to_index(through_views(choices, self.batch), operand.shape[0], wraps=False), *corner)
        return corner


def suits_main_loop(anchor: Node) -> bool:
    """Main loops sum in float32, and read operands that are not empty."""
    return anchor.dtype.arithmetic == FLOAT32 and all(arg.size is not ZERO for arg in anchor.args)
