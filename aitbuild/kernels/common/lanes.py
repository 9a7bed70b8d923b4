"""GPU code in which a thread handles a chunk of neighbouring columns, with wide loads and stores."""

from collections.abc import Iterator, Sequence

from aitbuild.codegen.renderer import Scope, Symbols, c_type, widened
from aitbuild.ir.graph import Packed
from aitbuild.ir.index import Coord, Index, const, is_multiple
from aitbuild.ir.scalar import Accumulator, Expr, Guard, Load, Reduced, Substitution, coords_of, loads, walk
from aitbuild.kernels.common.spec import Domain, Store


def chunk_width(domain: Domain, widest: int) -> int:
    """How many neighbouring columns a GPU thread takes at once."""
    return next(n for n in (8, 4, 2, 1) if n <= widest and is_multiple(domain.columns, n))


class Lanes:
    """Writes a column as `chunk * width + lane`. Contiguous loads go into a `Packs` struct, read up front."""

    def __init__(self, domain: Domain, symbols: Symbols, widest: int) -> None:
        self.width = chunk_width(domain, widest)
        self.chunk = Coord(domain.columns // self.width, "chunk")
        self.lane = Coord(const(self.width), "lane")
        self.coords = (self.chunk, self.lane)
        self._split = Substitution({domain.column: self.chunk.as_index * self.width + self.lane.as_index})
        self._row, self._symbols = domain.row, symbols
        self._packs: dict[Load, str] = {}

    def value(self, scope: Scope, value: Expr) -> str:
        """The value's name in `scope`, where `in` and `lane` are defined, and `sums` in an epilogue."""
        value = self._split(value)
        for part in unconditional(value):
            if isinstance(part, Load) and not part.coords.isdisjoint(self.coords) and self._is_packable(part):
                pack = self._packs.setdefault(part, f"p{len(self._packs)}")
                scope.known[part] = widened(f"in.{pack}[lane]", part.source.dtype)
        return scope.value(value)

    def add_stores(self, scope: Scope, stores: Sequence[Store], reduced: Sequence[Expr] = ()) -> None:
        lane = scope.loop(*self.coords)
        results = [self.value(lane, store.value) for store in stores]
        for number, value in enumerate(reduced):
            result = self.value(lane, value)
            lane.lines.append(f"reduced[{number} * ait::kLongestRun + lane] = {result};")
        after = []
        for store, result in zip(stores, results, strict=True):
            offset, pointer = self._split.index(store.offset), self._symbols.write(store.target)
            stored = lane.as_stored(result, store.target)
            if self._is_contiguous(offset):
                pack, start = scope.fresh_name(), scope.index(offset - self.lane.as_index)
                scope.lines.append(f"ait::Pack<{c_type(store.target.dtype)}, {self.width}> {pack};")
                lane.lines.append(f"{pack}.set(lane, {stored});")
                after.append(f"{pack}.store({pointer} + ({start}));")
            else:
                lane.lines.append(f"{pointer}[{lane.index(offset)}] = {stored};")
        scope.lines.append("#pragma unroll")
        scope.add_block(f"for (int lane = 0; lane < {self.width}; ++lane) {{", lane)
        scope.lines += after

    def add_staging(self, scope: Scope, store: Store, pointer: str) -> None:
        """Writes a chunk of one row at `pointer`, in place of the store's target."""
        lane, pack = scope.loop(*self.coords), scope.fresh_name()
        stored = lane.as_stored(self.value(lane, store.value), store.target)
        lane.lines.append(f"{pack}.set(lane, {stored});")
        scope.lines += [f"ait::Pack<{c_type(store.target.dtype)}, {self.width}> {pack};", "#pragma unroll"]
        scope.add_block(f"for (int lane = 0; lane < {self.width}; ++lane) {{", lane)
        scope.lines.append(f"{pack}.store({pointer} + chunk * {self.width});")

    def template_values(self) -> dict[str, object]:
        scopes = {kind: Scope(self._symbols) for kind in ("constants", "variables")}
        for load, name in self._packs.items():
            scope = scopes["constants" if all(isinstance(x.source.op, Packed) for x in loads(load)) else "variables"]
            start = scope.index(load.offset - self.lane.as_index)
            scope.lines.append(f"in.{name}.load({self._symbols.read(load.source)} + ({start}));")
        packs = [(c_type(load.source.dtype), name) for load, name in self._packs.items()]
        sizes = [(load.source.dtype.size, self._row in load.coords) for load in self._packs]
        return {
            "width": self.width,
            "packs": packs,
            "loads": {kind: scope.text for kind, scope in scopes.items()},
            "row_bytes": sum(size for size, by_row in sizes if by_row),
            "column_bytes": sum(size for size, by_row in sizes if not by_row),
        }

    def loads_whole_chunks(self, load: Load) -> bool:
        return self._is_contiguous(self._split.index(load.offset))

    def _is_packable(self, load: Load) -> bool:
        """Packs are read before anything is computed, so their addresses cannot depend on a result."""
        is_early = not any(isinstance(part, Accumulator | Reduced) for part in walk(load))
        return is_early and self._is_contiguous(load.offset)

    def _is_contiguous(self, offset: Index) -> bool:
        start = offset - self.lane.as_index
        return self.lane not in coords_of(start) and is_multiple(start, self.width)


def unconditional(value: Expr) -> Iterator[Expr]:
    """The subexpressions that are always evaluated."""
    seen, pending = {value}, [value]
    while pending:
        yield (part := pending.pop())
        fresh = (
            [] if isinstance(part, Guard) else [child for child in dict.fromkeys(part.children) if child not in seen]
        )
        seen.update(fresh)
        pending += reversed(fresh)
