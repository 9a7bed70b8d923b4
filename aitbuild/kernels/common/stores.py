"""The text that stores a kernel's results: the whole of a pointwise kernel, and the epilogue of any other."""

from collections.abc import Sequence

from aitbuild.codegen.renderer import Scope, Symbols
from aitbuild.ir.scalar import Expr
from aitbuild.kernels.common.lanes import Lanes
from aitbuild.kernels.common.spec import Spec


def cpu_symbols() -> Symbols:
    return Symbols(accumulator="sums[column - begin]", blends=True)


def gpu_symbols() -> Symbols:
    return Symbols(accumulator="sums[lane]", narrows_indices=True)


def cpu_stores(spec: Spec, row: Scope, reduced: Sequence[Expr] = ()) -> str:
    """Adds a scalar loop along a row's columns, which the C++ compiler vectorises. Gives the row's whole text."""
    column = row.loop(spec.domain.column)
    for store in spec.stores:
        column.store(store.target, store.offset, store.value)
    for number, value in enumerate(reduced):
        result = column.value(value)
        column.lines.append(f"reduced[{number} * ait::kMostColumns + column - begin] = {result};")
    if column.lines:
        row.lines.append(row.symbols.simd_pragma)
        row.add_block("for (index column = begin; column < end; ++column) {", column)
    return row.text_with_stores


def gpu_stores(spec: Spec, symbols: Symbols, widest: int, reduced: Sequence[Expr] = ()) -> dict[str, object]:
    """The values of gpu/pointwise.j2, for a thread that has up to `widest` neighbouring columns."""
    lanes, scope = Lanes(spec.domain, symbols, widest), Scope(symbols)
    lanes.add_stores(scope, spec.stores, reduced)
    return {"body": scope.text_with_stores, **lanes.template_values()}
