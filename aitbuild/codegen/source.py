"""What the back ends share: the parts of a kernel's text that do not depend on how it loops."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aitbuild.codegen.renderer import Scope, Symbols, c_type, literal
from aitbuild.codegen.templates import render
from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir.access import Rows
from aitbuild.ir.index import Index
from aitbuild.ir.scalar import Expr, cast, constant
from aitbuild.schedule.specs import AnchorSpec, AttentionSpec, Domain, MatmulSpec, Patches, WinogradSpec

_PLACEHOLDER = "AIT_KERNEL_NAME"
_INDEX_32_LIMIT = 2**31 - 2**20  # loops step a little past their ends


@dataclass(frozen=True)
class Source:
    name: str  # a hash of the text, which holds no layer's name, no offset and no weight
    text: str


@dataclass(frozen=True)
class Generated:
    """A kernel whose candidate is still open. All its candidates take the same arguments."""

    symbols: Symbols
    write: Callable[[Any], Source]  # given one of its candidates, or None if it has none


def finish(template: str, symbols: Symbols, narrow_indices: bool, **values: Any) -> Source:
    pointers = [(f"const {c_type(node.dtype)}*", name) for node, name in symbols.reads.items()]
    pointers += [(f"{c_type(node.dtype)}*", name) for node, name in symbols.writes.items()]
    pointers += [("int32_t*", name) for name in symbols.flags]
    text = render(
        template,
        name=_PLACEHOLDER,
        pointers=pointers,
        dims=list(symbols.dims.values()),
        index_type="int32_t" if narrow_indices and symbols.largest_index < _INDEX_32_LIMIT else "int64_t",
        **values,
    )
    name = "k_" + hashlib.sha256(text.encode()).hexdigest()[:20]
    return Source(name, text.replace(_PLACEHOLDER, name))


def sizes_of(domain: Domain, symbols: Symbols) -> dict[str, str]:
    symbols.size(domain.batches * domain.rows * domain.columns)  # skeletons count points in the index type
    return {
        "batches": symbols.size(domain.batches),
        "rows": symbols.size(domain.rows),
        "columns": symbols.size(domain.columns),
    }


def anchor_values(spec: AnchorSpec, symbols: Symbols) -> dict[str, Any]:
    """The template values that describe an anchor's sizes and operands."""

    def operand(rows: Rows) -> dict[str, str]:
        symbols.size(rows.source.size)
        pointer, start, stride = symbols.read(rows.source), symbols.size(rows.start), symbols.size(rows.stride)
        return {"type": c_type(rows.source.dtype), "pointer": pointer, "start": start, "stride": stride}

    sizes = sizes_of(spec.domain, symbols)
    if not isinstance(spec, AttentionSpec):
        values: dict[str, Any] = {"operands": {"a": operand(spec.a), "b": operand(spec.b)}, "sizes": sizes}
        if isinstance(spec, MatmulSpec):
            sizes["depth"] = symbols.size(spec.depth)
            values["partials"] = [(x.kind.title(), x.along_row, symbols.write(x.target)) for x in spec.partials]
        elif isinstance(spec, WinogradSpec):
            sizes |= zip(("height", "width", "tiles"), map(symbols.size, (*spec.space, spec.tiles)), strict=True)
        return values | {"patches": spec.patches and _patches(spec.patches, symbols)}
    operands = {"query": operand(spec.query), "key": operand(spec.key), "value": operand(spec.value)}
    return {
        "operands": operands,
        "sizes": sizes | {"keys": symbols.size(spec.scores.columns)},
        "head": spec.head,
        "value_head": int(spec.domain.columns),
        "scale": literal(constant(spec.scale, FLOAT32).value, FLOAT32),
        "queries_share_bias": spec.scores.row not in spec.bias.coords,
        "bias": Scope(symbols).returning(cast(spec.bias, FLOAT32)),
    }


def _patches(patches: Patches, symbols: Symbols) -> dict[str, Any]:
    def pair(offset: Index, bits: Expr) -> str:
        scope = Scope(symbols)
        result = f"return {{{scope.index(offset)}, uint32_t({scope.value(bits)})}};"
        return "\n".join([*scope.lines, result])

    return {
        "channels": patches.channels,
        "taps": int(patches.taps.extent),
        "corner": pair(patches.corner, patches.outside),
        "tap": pair(patches.reach, patches.bits),
    }
