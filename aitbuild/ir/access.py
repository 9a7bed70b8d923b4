"""How an anchor's operand lies in memory."""

from dataclasses import dataclass

from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ZERO, Index, is_multiple, round_up
from aitbuild.ir.scalar import Indirect, Load
from aitbuild.ir.shapes import at, coords, flatten


@dataclass(frozen=True)
class Rows:
    """Matrices whose rows are contiguous and evenly spaced."""

    source: Node
    start: Index  # of each matrix, in terms of the batch coordinates
    stride: Index

    @property
    def is_chosen(self) -> bool:
        """Whether data says where a matrix starts."""
        return any(isinstance(atom, Indirect) for atom in self.start.positions)


def as_rows(operand: Node, alignment: int) -> Rows | None:
    """How to read the operand in place, if every row then starts at a multiple of `alignment` elements."""
    shape = operand.shape
    *batch, row, column = coords(shape)
    element = through_views(operand, coords(shape))
    if not isinstance(element, Load):
        return None
    [start] = at((element.offset,), shape, (*batch, ZERO, ZERO))
    if row is ZERO:
        stride = round_up(shape[-1], alignment)
    else:
        terms = (element.offset - start - column).terms
        stride = Index(tuple((tuple(atom for atom in atoms if atom not in row.atoms), n) for atoms, n in terms)) + 0
    is_even = not stride.positions and stride.low > 0 and element.offset is start + row * stride + column
    if is_even and is_multiple(start, alignment) and is_multiple(stride, alignment):
        return Rows(element.source, start, stride)
    return None


def as_dense(operand: Node) -> Node | None:
    """The tensor that holds exactly the operand's elements, in their order."""
    point = coords(operand.shape)
    element = through_views(operand, point)
    return element.source if isinstance(element, Load) and element.offset is flatten(point, operand.shape) else None
