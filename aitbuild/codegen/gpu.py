"""CUDA and ROCm kernels. Only the skeletons that use the matrix units differ between the two."""

from aitbuild.codegen.lanes import Lanes
from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, Source, anchor_values, finish, sizes_of
from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir.access import Rows
from aitbuild.ir.graph import Packed
from aitbuild.ir.scalar import cast
from aitbuild.manifest.target import GpuTarget
from aitbuild.schedule.candidates import MOST_KEPT_CHUNKS, AttentionBlock, Team
from aitbuild.schedule.masks import horizon_of
from aitbuild.schedule.specs import AttentionSpec, DepthwiseSpec, LoopSpec, MatmulSpec, Patches
from aitbuild.schedule.tilings import Tiling

ChunkedSpec = LoopSpec | MatmulSpec | DepthwiseSpec | AttentionSpec


def generate(spec: ChunkedSpec, target: GpuTarget) -> Generated:
    symbols = Symbols(accumulator="sums[lane]")
    if isinstance(spec, MatmulSpec):
        return _matmul(spec, symbols, target)
    if isinstance(spec, AttentionSpec):
        return _attention(spec, symbols, target)
    if isinstance(spec, DepthwiseSpec):
        return _depthwise(spec, symbols)
    if spec.reductions:
        return _rows(spec, symbols)
    widest = min(16 // store.target.dtype.size for store in spec.stores)
    values = {"sizes": sizes_of(spec.domain, symbols), **_stores(spec, symbols, widest)}
    return Generated(symbols, lambda _: finish("gpu/pointwise", symbols, narrow_indices=True, **values))


def _depthwise(spec: DepthwiseSpec, symbols: Symbols) -> Generated:
    *outer, last = spec.axes
    values = anchor_values(spec, symbols)
    values |= _stores(spec, symbols, 16 // spec.a.source.dtype.size)
    values["sizes"] |= {"line": symbols.size(last.results), "image_line": symbols.size(last.extent)}
    values |= {"slide": last.slide, "outer_bits": (1 << min(sum(x.slide.size for x in outer), 31)) - 1}
    return Generated(symbols, lambda strip: finish("gpu/depthwise", symbols, True, strip=strip, **values))


def _matmul(spec: MatmulSpec, symbols: Symbols, target: GpuTarget) -> Generated:
    widest = 2 if target.kind == "cuda" and not spec.dtype.is_half else 8
    values = anchor_values(spec, symbols) | _stores(spec, symbols, widest)
    values["b_is_constant"] = isinstance(spec.b.source.op, Packed)
    values["extents"] = _extents(symbols, a=spec.a, b=spec.b)
    values["windows"] = _windows(spec.patches, symbols) if spec.patches else {}

    def write(tiling: Tiling) -> Source:
        own = {"skeleton": _skeleton(f"matmul_{tiling.unit}", target), "stages": tiling.stages_for(spec.depth.high)}
        return finish("gpu/matmul", symbols, narrow_indices=True, tiling=tiling, **own, **values)

    return Generated(symbols, write)


def _windows(patches: Patches, symbols: Symbols) -> dict[str, list[object]]:
    return {
        name: [x.slide.size, x.slide.stride, x.slide.padding, x.slide.dilation]
        + [f"int({symbols.size(size)})" for size in (x.extent, x.results)]
        for name, x in zip(("down", "across"), patches.axes_for_tma, strict=False)
    }


def _attention(spec: AttentionSpec, symbols: Symbols, target: GpuTarget) -> Generated:
    values = anchor_values(spec, symbols) | _stores(spec, symbols, widest=8 if target.kind == "cuda" else 4)
    values["extents"] = _extents(symbols, query=spec.query, key=spec.key, value=spec.value)
    keys = spec.scores.columns
    if target.kind == "cuda" and (horizon := horizon_of(spec)):
        values["horizon"] = Scope(symbols).returning(horizon.keys)
        values["bias_within_horizon"] = Scope(symbols).returning(cast(horizon.bias, FLOAT32))

    def write(block: AttentionBlock | None) -> Source:
        own: dict[str, object] = {"skeleton": _skeleton(f"attention_{block.unit}" if block else "attention", target)}
        if block:
            own["stages"] = 1 + (keys.high > block.keys)
            own["last_keys"] = -(-(keys % block.keys).high // 16) * 16
        return finish("gpu/attention", symbols, narrow_indices=True, block=block, **own, **values)

    return Generated(symbols, write)


def _extents(symbols: Symbols, **operands: Rows) -> dict[str, str]:
    return {role: symbols.size(rows.source.size) for role, rows in operands.items()}


def _skeleton(name: str, target: GpuTarget) -> str:
    return f"cuda/{name}.cuh" if target.kind == "cuda" else f"rocm/{name}.h"


def _stores(spec: ChunkedSpec, symbols: Symbols, widest: int) -> dict[str, object]:
    lanes, scope = Lanes(spec.domain, symbols, widest), Scope(symbols)
    lanes.add_stores(scope, spec.stores, [x.value for x in spec.partials] if isinstance(spec, MatmulSpec) else ())
    return {"body": scope.text_with_stores, **lanes.template_values()}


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
    values = {"sizes": sizes, "body": row.text_with_stores, **lanes.template_values()}

    def write(team: Team) -> Source:
        kept = -(-max(lanes.chunk.extent.high, 1) // team.lanes)
        shape = {"threads": team.lanes, "kept_chunks": kept if kept <= MOST_KEPT_CHUNKS else 0}
        return finish("gpu/rows", symbols, narrow_indices=True, **shape, **values)

    return Generated(symbols, write)
