"""CPU reductions whose innermost loop is over a run of rows. What a row has one of is held in an array."""

from collections.abc import Iterable, Iterator

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, finish, sizes_of
from aitbuild.ir.graph import Input, Node
from aitbuild.ir.scalar import Apply, Cast, Expr, Load, Reduced, Substitution, loads
from aitbuild.schedule.specs import LoopSpec, Store


def generate(spec: LoopSpec) -> Generated:
    symbols = Symbols(blends=True)
    sizes, body = sizes_of(spec.domain, symbols), _Run(spec, symbols).text()
    return Generated(symbols, lambda _: finish("cpu/across.cpp", symbols, False, sizes=sizes, body=body))


class _Run:
    def __init__(self, spec: LoopSpec, symbols: Symbols) -> None:
        self._spec, self._domain, self._scope = spec, spec.domain, Scope(symbols)
        self._results: list[Load] = []  # of the reductions so far, as loads that vary with the row
        self._resolve = Substitution({}, lambda x: self._results[x.number] if isinstance(x, Reduced) else None)

    def text(self) -> str:
        spec, scope = self._spec, self._scope
        for number, reduction in enumerate(spec.reductions):
            value = self._resolve(reduction.value)
            kind, column = f"ait::{reduction.kind.title()}", self._column_scope(value)
            row = column.loop(self._domain.row)
            result = row.value(value)
            row.lines.append(f"running[row - begin] = {kind}::combine(running[row - begin], {result});")
            _add_rows(column, row)
            stand_in = Node(Input(number), (), (self._domain.rows,), value.dtype)
            self._results.append(Load(value.dtype, stand_in, self._domain.row.as_index))
            call = f"ait::reduce_across<{kind}>({self._array_for(self._results[-1])}, end - begin, columns(), "
            scope.add_block(f"{call}[&](index column, {c_type(value.dtype)}* running) AIT_LAMBDA {{", column, "});")
        if spec.stores:
            column = self._column_scope(*(self._resolve(store.value) for store in spec.stores))
            self._add_stores(column, spec.stores)
            scope.add_block("for (index column = 0; column < columns(); ++column) {", column)
        if spec.row_stores:
            self._add_stores(scope, spec.row_stores)
        return scope.text_with_stores

    def _add_stores(self, outer: Scope, stores: Iterable[Store]) -> None:
        row = outer.loop(self._domain.row)
        for store in stores:
            row.store(store.target, store.offset, self._resolve(store.value))
        _add_rows(outer, row)

    def _column_scope(self, *values: Expr) -> Scope:
        """First computes what follows from a row's results alone, such as the inverse of its deviation."""
        for value in self._of_rows_alone(values):
            row = self._scope.loop(self._domain.row)
            result = row.value(value)
            row.lines.append(f"{self._array_for(value)}[row - begin] = {result};")
            _add_rows(self._scope, row)
        return self._scope.loop(self._domain.column)

    def _of_rows_alone(self, values: Iterable[Expr]) -> Iterator[Expr]:
        pending, seen = list(values), set()
        while pending:
            value = pending.pop()
            if value in seen or value in self._scope.known or not isinstance(value, Apply | Cast):
                continue
            seen.add(value)
            if self._domain.column in value.coords:
                pending += value.operands
            elif any(read in self._results for read in loads(value)):
                yield value

    def _array_for(self, value: Expr) -> str:
        name = self._scope.fresh_name()
        self._scope.lines.append(f"alignas(64) {c_type(value.dtype)} {name}[ait::kMostRowsInRun];")
        self._scope.known[value] = f"{name}[row - begin]"
        return name


def _add_rows(outer: Scope, row: Scope) -> None:
    outer.lines.append(outer.symbols.simd_pragma)
    outer.add_block("for (index row = begin; row < end; ++row) {", row)
