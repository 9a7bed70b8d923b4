"""CUDA and ROCm kernels. Only the skeletons that use the matrix units differ between the two."""

from aitbuild.codegen.lanes import Lanes
from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, Source, anchor_values, finish, sizes_of
from aitbuild.ir.graph import Packed
from aitbuild.manifest.target import GpuTarget
from aitbuild.schedule.candidates import MOST_KEPT_CHUNKS, Team
from aitbuild.schedule.specs import AttentionSpec, DepthwiseSpec, LoopSpec, MatmulSpec
from aitbuild.schedule.tilings import Tiling

ChunkedSpec = LoopSpec | MatmulSpec | DepthwiseSpec | AttentionSpec


def generate(spec: ChunkedSpec, target: GpuTarget) -> Generated:
    symbols = Symbols(accumulator="sums[lane]")
    if isinstance(spec, MatmulSpec):
        return _matmul(spec, symbols, target)
    if isinstance(spec, LoopSpec) and spec.reductions:
        return _rows(spec, symbols)
    if isinstance(spec, LoopSpec):
        widest = min(16 // store.target.dtype.size for store in spec.stores)
        template, values = "pointwise", {"sizes": sizes_of(spec.domain, symbols), **_stores(spec, symbols, widest)}
    elif isinstance(spec, AttentionSpec):
        template, values = "attention", anchor_values(spec, symbols) | {"skeleton": _skeleton("attention", target)}
        values |= _stores(spec, symbols, widest=2 if target.kind == "cuda" else 4)
    else:
        widest = 16 // spec.a.source.dtype.size
        template, values = "depthwise", anchor_values(spec, symbols) | _stores(spec, symbols, widest)
    return Generated(symbols, lambda x: finish(f"gpu/{template}", symbols, narrow_indices=True, candidate=x, **values))


def _matmul(spec: MatmulSpec, symbols: Symbols, target: GpuTarget) -> Generated:
    widest = 2 if target.kind == "cuda" and not spec.dtype.is_half else 8
    values = anchor_values(spec, symbols) | _stores(spec, symbols, widest)
    values["b_is_constant"] = isinstance(spec.b.source.op, Packed)
    values["extents"] = {"a": symbols.size(spec.a.source.size), "b": symbols.size(spec.b.source.size)}

    def write(tiling: Tiling) -> Source:
        skeleton = _skeleton(f"matmul_{tiling.unit}", target)
        return finish("gpu/matmul", symbols, narrow_indices=True, tiling=tiling, skeleton=skeleton, **values)

    return Generated(symbols, write)


def _skeleton(name: str, target: GpuTarget) -> str:
    return f"cuda/{name}.cuh" if target.kind == "cuda" else f"rocm/{name}.h"


def _stores(spec: ChunkedSpec, symbols: Symbols, widest: int) -> dict[str, object]:
    lanes, scope = Lanes(spec.domain, symbols, widest), Scope(symbols)
    lanes.add_stores(scope, spec.stores, [x.value for x in spec.partials] if isinstance(spec, MatmulSpec) else ())
    return {"body": scope.text, **lanes.template_values()}


def _rows(spec: LoopSpec, symbols: Symbols) -> Generated:
    sizes = sizes_of(spec.domain, symbols)
    lanes, row = Lanes(spec.domain, symbols, widest=8), Scope(symbols)
    for number, reduction in enumerate(spec.reductions):
        lane = row.loop(*lanes.coords)
        result = lanes.value(lane, reduction.value)
        lane.lines.append(f"return {result};")
        call = f"team.template reduce<ait::{reduction.kind.title()}, {c_type(reduction.value.dtype)}>"
        row.add_block(f"const auto r{number} = {call}([&](index chunk, const Packs& in, int lane) {{", lane, "});")
    if spec.stores:
        chunk = row.loop(*lanes.coords)
        lanes.add_stores(chunk, spec.stores)
        row.add_block("team.for_each([&](index chunk, const Packs& in) {", chunk, "});")
    if spec.row_stores:
        leader = Scope(symbols, row)
        for store in spec.row_stores:
            leader.store(store.target, store.offset, store.value)
        row.add_block("if (team.is_leader()) {", leader)
    values = {"sizes": sizes, "body": row.text, **lanes.template_values()}

    def write(team: Team) -> Source:
        kept = -(-max(lanes.chunk.extent.high, 1) // team.lanes)
        shape = {"threads": team.lanes, "kept_chunks": kept if kept <= MOST_KEPT_CHUNKS else 0}
        return finish("gpu/rows", symbols, narrow_indices=True, **shape, **values)

    return Generated(symbols, write)
