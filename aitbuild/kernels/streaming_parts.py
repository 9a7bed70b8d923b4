"""The matmuls that share one streaming kernel, and their epilogues as text.

The kernel numbers all their columns as slots, in tiles of 16. The slots that are 8 apart in a tile are partners, and an
epilogue has the sums of both.
"""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace

from aitbuild.codegen.renderer import Scope, Symbols, c_type, widened
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Coord, Index, const
from aitbuild.ir.scalar import Accumulator, Expr, Load, Partner, Substitution, cast, from_index, loads, walk
from aitbuild.kernels.common.lanes import unconditional
from aitbuild.kernels.common.spec import Domain, Store
from aitbuild.kernels.common.weights import Weights

TILE = 16


@dataclass(frozen=True)
class Part:
    """One matmul; or two whose columns are each other's partners, as those of a gate and its values are."""

    domain: Domain
    weights: tuple[Weights, ...]
    pair_distance: int  # between partners in one matmul; 0 if the epilogue needs none
    stores: tuple[Store, ...]
    scatters: tuple[Store, ...]

    @property
    def slots(self) -> int:
        return -(-int(self.domain.columns) * len(self.weights) // TILE) * TILE

    @property
    def expressions(self) -> list[Expr]:
        return [*(x.value for x in self.stores + self.scatters), *(from_index(x.offset) for x in self.scatters)]

    @property
    def written(self) -> list[Node]:
        return [store.target for store in self.stores + self.scatters]

    def gating(self, later: "Part", private: Container[Node]) -> "Part | None":
        """Both as one, if the later one reads this one's results only in its own column."""
        is_single = all(len(part.weights) == 1 and not part.pair_distance for part in (self, later))
        at_hand = {(store.target, store.offset): store.value for store in self.stores}
        reads = [read for read in loads(*later.expressions) if read.source in self.written]
        are_at_hand = all((read.source, read.offset) in at_hand for read in reads)
        if not is_single or later.domain != self.domain or later.scatters or not are_at_hand:
            return None

        def joined(part: Expr) -> Expr | None:
            if isinstance(part, Load) and part in reads:
                value = at_hand[part.source, part.offset]
                return value if part.source in private else cast(value, part.source.dtype)
            return Partner(part.dtype) if isinstance(part, Accumulator) else None

        own = (store for store in self.stores if store.target not in private)
        stores = (*own, *(replace(x, value=Substitution({}, joined)(x.value)) for x in later.stores))
        return replace(self, weights=self.weights + later.weights, stores=stores)

    def column_at(self, slot: Index) -> Index:
        """It may lie past the last."""
        pair, side, distance = slot // TILE * 8 + slot % 8, slot // 8 % 2, self.pair_distance
        if len(self.weights) > 1:
            return pair
        return pair // distance * (2 * distance) + pair % distance + side * distance if distance else slot


def parts_as_text(parts: Sequence[Part], symbols: Symbols) -> dict[str, object]:
    """The values of gpu/streaming.j2."""
    early: dict[Load, str] = {}
    for part in parts:
        for read in _early_loads(part):
            early.setdefault(read, f"v{len(early)}")

    def load(part: Part, scope: Scope) -> None:
        for read in _early_loads(part):
            scope.lines.append(f"in.{early[read]} = {symbols.read(read.source)}[{scope.index(read.offset)}];")

    def finish(part: Part, scope: Scope) -> None:
        scope.known |= {read: widened(f"in.{early[read]}", read.source.dtype) for read in _early_loads(part)}
        for store in part.stores:
            scope.store(store.target, store.offset, store.value)
        for scatter in part.scatters:
            _scatter(scatter, part.domain, scope)

    columns, loading, finishing = (_for_each(parts, symbols, x) for x in (_column, load, finish))
    return {
        "early": [(c_type(read.source.dtype), name) for read, name in early.items()],
        "columns": columns.text,
        "loading": loading.text,
        "body": finishing.text_with_stores,
    }


def _for_each(parts: Sequence[Part], symbols: Symbols, write: Callable[[Part, Scope], None]) -> Scope:
    """The code for the part that `slot` lies in. Only `_column` also runs for a slot that has no result."""
    whole, start = Scope(symbols), 0
    for number, part in enumerate(parts):
        outer, last = Scope(symbols, whole), int(part.domain.columns) - 1
        outer.lines.append(f"const index place = slot - {start};")
        column = symbols.size(part.column_at(Coord(const(part.slots), "place").as_index))
        if write is _column:
            outer.lines.append(f"const index column = ait::index_min<index>({column}, {last});")
            write(part, outer)
        else:
            outer.lines.append(f"const index column = {column};")
            write(part, inner := Scope(symbols, outer))
            outer.add_block(f"if (column <= {last}{' && place % 16 < 8' if len(part.weights) > 1 else ''}) {{", inner)
        start += part.slots
        condition = f"if (slot < {start}) " if number < len(parts) - 1 else ""
        whole.add_block(f"{'else ' if number else ''}{condition}{{", outer)
    return whole


def _column(part: Part, scope: Scope) -> None:
    first, *second = (weights.addresses(scope) for weights in part.weights)
    scope.lines += [*(f"if (place % 16 >= 8) return {addresses};" for addresses in second), f"return {first};"]


def _early_loads(part: Part) -> Iterator[Load]:
    """Those that can be on their way during the main loop. An index from data would hold that up."""
    for read in dict.fromkeys(x for value in part.expressions for x in unconditional(value) if isinstance(x, Load)):
        if list(walk(read)) == [read]:
            yield read


def _scatter(scatter: Store, domain: Domain, scope: Scope) -> None:
    """It skips an index that is out of range, and an update that a later row's would overwrite."""
    symbols, name = scope.symbols, scope.fresh_name()
    finder = Scope(symbols)
    finder.known = {
        x: text for x, text in scope.known.items() if isinstance(x, Load) and _is_same_in_all_rows(x, domain)
    }
    checked = len(symbols.indices)
    offset = finder.index(scatter.offset)
    if len(symbols.indices) > checked:
        finder.lines[:0] = ["int32_t is_outside = 0;", "int32_t* fault = &is_outside;"]
        finder.lines.append("if (is_outside) return ait::report(this->fault), -1;")
    finder.lines.append(f"return {offset};")
    scope.add_block(f"const auto {name} = [&](index row) -> index {{", finder, "};")
    inner = Scope(symbols, scope)
    stored = inner.as_stored(inner.value(scatter.value), scatter.target)
    inner.lines.append(f"{symbols.write(scatter.target)}[at] = {stored};")
    scope.add_block(
        f"if (const index at = ait::place_unless_overwritten<kMostRows>({name}, row, rows()); at >= 0) {{", inner
    )


def _is_same_in_all_rows(read: Load, domain: Domain) -> bool:
    return domain.row not in read.coords and list(walk(read)) == [read]
