"""One token drawn from each row of logits."""

from collections.abc import Mapping
from dataclasses import dataclass

from aitbuild.codegen.renderer import Scope, Symbols
from aitbuild.codegen.source import Generated, finish
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Node, Sample
from aitbuild.ir.index import ONE, ZERO, const
from aitbuild.ir.scalar import Expr
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Domain, Spec

_SETTINGS = ("temperature", "top_k", "top_p")


@dataclass(frozen=True, eq=False)
class SampleSpec(Spec):
    ops = (Sample,)
    in_memory = ("settings", "keys")
    has_epilogue = False

    target: Node
    values: Mapping[str, Expr]  # by the names that the skeleton has for them

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        anchor = work.anchor
        domain = Domain(ONE, *anchor.operand("logits").shape)
        row = domain.row.as_index
        values = {name: through_views(anchor.operand("settings"), (row, const(n))) for n, name in enumerate(_SETTINGS)}
        values["key"] = through_views(anchor.operand("keys"), (row, ZERO))
        values["logit"] = work.prologue("logits", (row, domain.column.as_index))
        return cls(domain, (), anchor, values)

    def words(self) -> list[str]:
        return ["sample"]

    @property
    def expressions(self) -> list[Expr]:
        return list(self.values.values())

    @property
    def written(self) -> list[Node]:
        return [self.target]

    def generate(self, machine: Capabilities) -> Generated:
        symbols = Symbols(narrows_indices=machine.has_narrow_indices)
        values = {
            "skeleton": f"{machine.skeletons}/sample.h",
            "sizes": self.domain.as_text(symbols),
            "bodies": {name: Scope(symbols).returning(value) for name, value in self.values.items()},
            "tokens": symbols.write(self.target),
        }
        return Generated(symbols, lambda _: finish("sample", symbols, **values))
