"""Where a GPU kernel finds each column of a matmul's constant weights, which may be quantised."""

from dataclasses import dataclass

from aitbuild.codegen.renderer import Scope, c_type
from aitbuild.formats.dtypes import DType
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Coding, Node, PackedMatmul
from aitbuild.ir.index import ZERO, Index
from aitbuild.ir.scalar import Load, loads


def coding_of(matmul: Node) -> Coding | None:
    return matmul.op.coding if isinstance(matmul.op, PackedMatmul) else None


@dataclass(frozen=True)
class Weights:
    coding: Coding | None
    starts: tuple[Load, ...]  # of a column's weights or codes, and then of any scales and zeros

    @staticmethod
    def of(matmul: Node, column: Index) -> "Weights":
        starts = (loads(through_views(operand, (ZERO, column)))[0] for operand in matmul.args[1:])
        return Weights(coding_of(matmul), tuple(starts))

    @property
    def sources(self) -> list[Node]:
        return [start.source for start in self.starts]

    @property
    def form(self) -> tuple[Coding | None, tuple[DType, ...]]:
        """Weights of one form can share a main loop."""
        return self.coding, tuple(source.dtype for source in self.sources)

    @property
    def traits(self) -> str:
        """The C++ type that describes their form: see static/kernels/coding.h."""
        if self.coding is None:
            return f"ait::Plain<{c_type(self.sources[0].dtype)}>"
        scale = c_type(self.sources[1].dtype) if self.coding.group else "float"
        details = f"{scale}, /*kGroup=*/{self.coding.group}, /*kHasZeros=*/{str(self.coding.has_zeros).lower()}"
        return f"ait::Coded<ait::Format::k{self.coding.format.title()}, {details}>"

    def addresses(self, scope: Scope) -> str:
        """The initialiser of an `ait::Column`."""
        pointers = (f"{scope.symbols.read(start.source)} + ({scope.index(start.offset)})" for start in self.starts)
        return f"{{{', '.join(pointers)}}}"
