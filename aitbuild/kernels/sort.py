"""The positions that put each row in order."""

from dataclasses import dataclass

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, finish
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Node, Sort
from aitbuild.ir.index import Index
from aitbuild.ir.scalar import Expr
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Spec


@dataclass(frozen=True, eq=False)
class SortSpec(Spec):
    ops = (Sort,)
    in_memory = ("keys",)  # each is read many times
    has_epilogue = False  # a position is in no final place until the kernel ends

    target: Node
    key: Expr
    descending: bool
    count: Index

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        anchor = work.anchor
        assert isinstance(anchor.op, Sort)
        domain, point = work.rows_along((anchor.rank - 1,))
        key = through_views(anchor.operand("keys"), point)
        return cls(domain, (), anchor, key, anchor.op.descending, anchor.op.count)

    def words(self) -> list[str]:
        return ["sort"]

    @property
    def expressions(self) -> list[Expr]:
        return [self.key]

    @property
    def written(self) -> list[Node]:
        return [self.target]

    def generate(self, machine: Capabilities) -> Generated:
        symbols = Symbols(narrows_indices=machine.has_narrow_indices)
        values = {
            "skeleton": f"{machine.skeletons}/sort.h",
            "sizes": self.domain.as_text(symbols) | {"count": symbols.size(self.count)},
            "type": c_type(self.key.dtype),
            "key": Scope(symbols).returning(self.key),
            "positions": symbols.write(self.target),
            "descending": self.descending,
            "longest": self.domain.columns.high,
        }
        return Generated(symbols, lambda _: finish("sort", symbols, **values))
