"""Scans, sorts and scatters. Their generated code handles one element, and is the same for every back end."""

from typing import Any

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, finish, sizes_of
from aitbuild.manifest.target import Target
from aitbuild.schedule.specs import ScanSpec, ScatterSpec, SortSpec

OrderedSpec = ScanSpec | SortSpec | ScatterSpec


def generate(spec: OrderedSpec, target: Target) -> Generated:
    on_gpu = target.kind != "cpu"
    symbols = Symbols(accumulator="total")
    sizes = sizes_of(spec.domain, symbols)
    if isinstance(spec, ScanSpec):
        kind, values = "scan", _scan(spec, symbols, 1 if target.kind == "cpu" else target.wave_width)
    elif isinstance(spec, ScatterSpec):
        kind, values = "scatter", _scatter(spec, symbols)
    else:
        sizes["count"] = symbols.size(spec.count)
        kind, values = "sort", _sort(spec, symbols)
    skeleton = f"{'gpu' if on_gpu else 'cpu'}/{kind}.h"
    source = finish(kind, symbols, narrow_indices=on_gpu, skeleton=skeleton, sizes=sizes, **values)
    return Generated(symbols, lambda _: source)


def _scan(spec: ScanSpec, symbols: Symbols, wave: int) -> dict[str, Any]:
    value, body = Scope(symbols).returning(spec.value), Scope(symbols)
    for store in spec.stores:
        body.store(store.target, store.offset, store.value)
    longest = spec.domain.columns.high
    is_spread = spec.is_innermost or spec.domain.rows.high < longest
    return {
        "type": c_type(spec.value.dtype),
        "kind": spec.kind.title(),
        "team": 1 if longest <= 16 or not is_spread else wave if longest <= 1024 else 256,
        "value": value,
        "body": body.text_with_stores,
    }


def _sort(spec: SortSpec, symbols: Symbols) -> dict[str, Any]:
    return {
        "type": c_type(spec.key.dtype),
        "key": Scope(symbols).returning(spec.key),
        "positions": symbols.write(spec.target),
        "descending": spec.descending,
        "longest": spec.domain.columns.high,
    }


def _scatter(spec: ScatterSpec, symbols: Symbols) -> dict[str, Any]:
    place, update = Scope(symbols), spec.update
    offset = place.index(update.offset)
    is_checked = bool(symbols.indices)
    value = Scope(symbols)
    result, element = value.value(update.value), f"{symbols.write(update.target)}[place]"
    if spec.kind == "set":
        stored = value.as_stored(result, update.target)
        value.lines.append(f"{element} = {stored};")
    else:
        value.lines.append(f"{element} = ait::{spec.kind.title()}::combine({element}, {result});")
    return {"place": place.text, "offset": offset, "is_checked": is_checked, "body": value.text_with_stores}
