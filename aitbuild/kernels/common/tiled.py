"""What matmuls, convolutions and attention share: a main loop over operands in rows, and an epilogue."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from aitbuild.codegen.renderer import Symbols, c_type
from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir.access import Rows, as_rows
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, ZERO, product, round_up
from aitbuild.ir.scalar import loads
from aitbuild.ir.shapes import Point, at, unflatten
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Domain, Spec


@dataclass(frozen=True, eq=False)
class Tiled(Spec):
    operands: Mapping[str, Rows]  # by the names that the skeleton has for them

    @property
    def whole_operands(self) -> list[Node]:
        return [rows.source for rows in self.operands.values()]

    def sizes_and_operands(self, symbols: Symbols) -> dict[str, Any]:
        """The values with which kernel.j2 describes them."""

        def operand(rows: Rows) -> dict[str, str]:
            symbols.size(rows.source.size)
            pointer, start, stride = symbols.read(rows.source), symbols.size(rows.start), symbols.size(rows.stride)
            return {"type": c_type(rows.source.dtype), "pointer": pointer, "start": start, "stride": stride}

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
        [first] = loads(through_views(operand, self._corner(operand)))
        alignment = self._machine.unit(operand.dtype).row_alignment
        return Rows(first.source, first.offset, round_up(operand.shape[-2], alignment))

    def _corner(self, operand: Node) -> Point:
        """The first element of the operand's matrix for the current batch."""
        return (*(ZERO if size is ONE else i for size, i in zip(operand.shape, self.batch, strict=False)), ZERO, ZERO)


def suits_main_loop(anchor: Node) -> bool:
    """Main loops sum in float32, and read operands that are not empty."""
    return anchor.dtype.arithmetic == FLOAT32 and all(arg.size is not ZERO for arg in anchor.args)
