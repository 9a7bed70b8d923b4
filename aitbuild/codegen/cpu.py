"""CPU kernels: scalar loops along columns, written so that the C++ compiler vectorises them."""

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, anchor_values, finish, sizes_of
from aitbuild.ir.scalar import loads
from aitbuild.schedule.specs import AnchorSpec, AttentionSpec, DepthwiseSpec, LoopSpec, MatmulSpec, WinogradSpec

_ANCHORS = {MatmulSpec: "matmul", DepthwiseSpec: "depthwise", WinogradSpec: "winograd", AttentionSpec: "attention"}


def generate(spec: LoopSpec | AnchorSpec) -> Generated:
    symbols = Symbols(accumulator="sums[column - begin]", blends=True)
    row = Scope(symbols)
    if isinstance(spec, LoopSpec):
        template, values = "loop", {"sizes": sizes_of(spec.domain, symbols), "whole_rows": bool(spec.reductions)}
        _add_reductions(spec, row)
    else:
        template, values = _ANCHORS[type(spec)], anchor_values(spec, symbols)
    column = row.loop(spec.domain.column)
    for store in spec.stores:
        column.store(store.target, store.offset, store.value)
    for number, partial in enumerate(spec.partials if isinstance(spec, MatmulSpec) else ()):
        result = column.value(partial.value)
        column.lines.append(f"reduced[{number} * ait::kMostColumns + column - begin] = {result};")
    if column.lines:
        row.lines.append(symbols.simd_pragma)
        row.add_block("for (index column = begin; column < end; ++column) {", column)
    values["body"] = row.text_with_stores
    if isinstance(spec, MatmulSpec):
        values["prefetches"] = _prefetches(spec, symbols)
    return Generated(symbols, lambda x: finish(f"cpu/{template}.cpp", symbols, False, candidate=x, **values))


def _add_reductions(spec: LoopSpec, row: Scope) -> None:
    for number, reduction in enumerate(spec.reductions):
        column = row.loop(spec.domain.column)
        result = column.value(reduction.value)
        column.lines.append(f"return {result};")
        call = f"ait::reduce_row<ait::{reduction.kind.title()}, {c_type(reduction.value.dtype)}, kLanes>"
        row.add_block(f"const auto r{number} = {call}(end, [&](index column) AIT_LAMBDA {{", column, "});")
    for store in spec.row_stores:
        row.store(store.target, store.offset, store.value)


def _prefetches(spec: MatmulSpec, symbols: Symbols) -> str:
    """Asks for the runs of memory that the epilogue will read and write for a row."""
    scope, domain = Scope(symbols), spec.domain
    places = [(symbols.read(x.source), x.offset) for x in loads(*(store.value for store in spec.stores))]
    for pointer, offset in places + [(symbols.write(store.target), store.offset) for store in spec.stores]:
        start = offset - domain.column.as_index
        if domain.row in start.positions and start.positions <= {domain.batch, domain.row}:
            scope.lines.append(f"ait::prefetch_run({pointer} + ({scope.index(start)}), begin, end);")
    return scope.text
