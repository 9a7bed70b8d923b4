"""CPU loops whose innermost loop is over a run of rows, for when neighbours in memory belong to different rows.

What a row has one of is held in an array.
"""

from collections.abc import Iterable, Iterator

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, finish
from aitbuild.ir.graph import Input, Node
from aitbuild.ir.scalar import Apply, Cast, Expr, Load, Reduced, Substitution, coords_of, loads
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Spec, Store
from aitbuild.kernels.loop import CpuLoop, LoopSpec, innermost_axes

_LEAST_IN_VECTOR = 8  # a shorter loop is not worth vectorising


class AcrossRows(LoopSpec):
    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        """A group that does not suit it gets the plain loop."""
        if axes := work.group.reduced_axes:
            return cls._side_by_side(work, axes) or CpuLoop.specify(work, machine)
        plain = CpuLoop.specify(work, machine)
        is_short = plain.domain.columns.high < _LEAST_IN_VECTOR  # as an image's colours are
        return (cls._side_by_side(work, innermost_axes(work.group.shape)) if is_short else None) or plain

    def generate(self, machine: Capabilities) -> Generated:
        symbols = Symbols(blends=True)
        sizes, body = self.domain.as_text(symbols), _Run(self, symbols).text()
        return Generated(symbols, lambda _: finish("cpu/across.cpp", symbols, sizes=sizes, body=body))

    @classmethod
    def _side_by_side(cls, work: Resolver, column_axes: tuple[int, ...]) -> Spec | None:
        splits = (cls.over(work, column_axes, batch_axes) for batch_axes in range(len(work.group.shape)))
        return next(filter(_reads_rows_side_by_side, splits), None)


def _reads_rows_side_by_side(spec: LoopSpec) -> bool:
    """As a mean over a channels-last image does, or a softmax over any axis but the last."""
    row, column = spec.domain.row, spec.domain.column
    reads = [x for x in loads(*(part.value for part in spec.reductions or spec.stores)) if {row, column} <= x.coords]
    is_plain = all(row not in coords_of(read.offset - row.as_index) for read in reads)
    return bool(reads) and is_plain and row.extent.high >= _LEAST_IN_VECTOR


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
