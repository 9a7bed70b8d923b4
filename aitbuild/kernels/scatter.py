"""Writes at places that the data chooses. Two rows never share a place; a row's columns take effect in order."""

from dataclasses import dataclass

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, finish
from aitbuild.ir.graph import Node, Scatter
from aitbuild.ir.index import Index
from aitbuild.ir.scalar import Expr, Substitution, coords_of, from_index
from aitbuild.ir.shapes import binding
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Spec, Store


@dataclass(frozen=True, eq=False)
class ScatterSpec(Spec):
    """It has one store, which is the update."""

    ops = (Scatter,)
    has_epilogue = False

    kind: str
    base: Node  # whose memory the update's target takes over

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        anchor, shape, place = work.anchor, work.group.shape, work.group.place
        assert isinstance(anchor.op, Scatter) and place is not None
        domain, point = work.rows_along(tuple(axis for axis in range(len(shape)) if axis not in anchor.op.axes))
        update = Store(anchor, Substitution(binding(shape, point)).index(place), work.prologue("updates", point))
        return cls(domain, (update,), anchor.op.kind, work.aliases[anchor])

    def words(self) -> list[str]:
        return ["scatter"]

    @property
    def whole_operands(self) -> list[Node]:
        return [self.base]

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, from_index(self.stores[0].offset)]

    @property
    def _rows_are_alike(self) -> bool:
        both = {self.domain.row, self.domain.column}
        return not any(both <= coords_of(Index((term,))) for term in self.stores[0].offset.terms)

    def generate(self, machine: Capabilities) -> Generated:
        symbols, [update] = Symbols(narrows_indices=machine.has_narrow_indices), self.stores
        sizes, place, body = self.domain.as_text(symbols), Scope(symbols), Scope(symbols)
        offset = place.index(update.offset)
        is_checked = bool(symbols.indices)
        result, target = body.value(update.value), symbols.write(update.target)
        if self.kind == "set":
            stored = body.as_stored(result, update.target)
            body.lines.append(f"{target}[place] = {stored};")
        else:
            body.lines.append(f"return {result};")
        values = {
            "skeleton": f"{machine.skeletons}/scatter.h",
            "sizes": sizes,
            "kind": self.kind.title(),
            "type": c_type(update.target.dtype),
            "target": target,
            "place": place.text,
            "offset": offset,
            "is_checked": is_checked,
            "rows_are_alike": self._rows_are_alike,
            "body": body.text_with_stores,
        }
        return Generated(symbols, lambda _: finish("scatter", symbols, **values))
