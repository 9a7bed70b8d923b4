"""Non-maximum suppression of boxes that are in order."""

from dataclasses import dataclass

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, finish
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Node, Suppress
from aitbuild.ir.index import const
from aitbuild.ir.scalar import Expr
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Spec

_SIDES = ("left", "top", "right", "bottom")


@dataclass(frozen=True, eq=False)
class SuppressSpec(Spec):
    ops = (Suppress,)
    in_memory = ("boxes", "groups")  # each is read many times
    has_epilogue = False  # a box may be dropped until the kernel ends

    target: Node
    of_a_box: dict[str, Expr]
    numbers: dict[str, Expr]

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        anchor, (domain, point) = work.anchor, work.rows_along((0,))
        of_a_box = {side: through_views(anchor.operand("boxes"), (*point, const(n))) for n, side in enumerate(_SIDES)}
        of_a_box["group"] = through_views(anchor.operand("groups"), point)
        return cls(domain, (), anchor, of_a_box, {name: work.prologue(name, ()) for name in ("threshold", "count")})

    def words(self) -> list[str]:
        return ["suppress"]

    @property
    def expressions(self) -> list[Expr]:
        return [*self.of_a_box.values(), *self.numbers.values()]

    @property
    def written(self) -> list[Node]:
        return [self.target]

    def generate(self, machine: Capabilities) -> Generated:
        symbols = Symbols(narrows_indices=machine.has_narrow_indices)

        def functions(values: dict[str, Expr]) -> list[tuple[str, str, str]]:
            return [(c_type(value.dtype), name, Scope(symbols).returning(value)) for name, value in values.items()]

        values = {
            "skeleton": f"{machine.skeletons}/suppress.h",
            "sizes": self.domain.as_text(symbols),
            "of_a_box": functions(self.of_a_box),
            "numbers": functions(self.numbers),
            "is_kept": symbols.write(self.target),
        }
        return Generated(symbols, lambda _: finish("suppress", symbols, **values))
