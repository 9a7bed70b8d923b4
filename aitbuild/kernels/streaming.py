"""A GPU's matmul of few rows. Its time goes into reading the weights, so it asks for them before it has its rows.

Matmuls of the same rows share one kernel, and each block computes those rows itself if they come from a norm.
"""

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, Source, finish
from aitbuild.formats.dtypes import DType
from aitbuild.ir.access import Rows, as_rows
from aitbuild.ir.graph import Matmul, Node, Packed, QuantisedMatmul, StreamedMatmul
from aitbuild.ir.index import ONE, ZERO, Index, const, is_multiple
from aitbuild.ir.scalar import COST, Apply, Expr, loads, walk
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.lanes import Lanes
from aitbuild.kernels.common.layouts import COPY_BYTES
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Candidate, Domain, Sizes, Spec
from aitbuild.kernels.common.weights import Weights
from aitbuild.kernels.loop import GpuLoop
from aitbuild.kernels.streaming_parts import TILE, Part, parts_as_text

_MOST_PARTS = 4
_MOST_PROLOGUE_COST = 60  # of one element, which every block computes
_ROW_MARGIN_BYTES = 256  # beside a row's values and sums: see Row in static/gpu/streaming.h
_MOST_PREFETCHED_BYTES = 64 * 1024  # of a constant other than the weights
_DEEP = 4096  # beyond this depth, two smaller blocks on a multiprocessor are faster than one
_LEAST_BYTES_FOR_MORE_WAVES = 2048  # of a column
_CODES_PER_BYTE = {"int4": 2, "int8": 1, "fp8": 1}


@dataclass(frozen=True)
class Stream(Candidate):
    threads: int  # at most, in a block
    ring: int  # the most loads of 16 bytes that a thread has on their way, for each of its columns
    blocks: int  # on each multiprocessor


_SMALLEST = Stream(256, 4, 2)
_STREAMS = (
    *(Stream(256, 8, 2), _SMALLEST, Stream(512, 4, 1), Stream(256, 8, 1)),
    *(Stream(256, 4, 1), Stream(256, 4, 3), Stream(512, 2, 1), Stream(512, 2, 2)),
)


def can_stream(node: Node) -> bool:
    """Whether it is a matmul by constant weights that can be read in aligned chunks."""
    if not isinstance(node.op, Matmul | QuantisedMatmul) or node.rank != 2 or node.choices:
        return False
    a, b = node.args[:2]
    alignment = COPY_BYTES // a.dtype.size
    is_aligned = a.shape[1].is_const and is_multiple(a.shape[1], alignment) and as_rows(a, alignment) is not None
    return is_aligned and isinstance(b.base.op, Packed) and b.shape[1].is_const


@dataclass(frozen=True, eq=False)
class GpuStreaming(Spec):
    """The domain's columns are the slots of all its parts."""

    ops = (StreamedMatmul,)
    in_memory = ("a", "b", "scales", "zeros")
    has_pairs = True

    a: Rows
    depth: int
    most_rows: int
    has_shared_ring: bool  # whether weights on their way wait in shared memory, or else in registers
    parts: tuple[Part, ...]
    prologue: GpuLoop | None = None  # which computes `a`; the first block also does its stores that are in `stores`

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        anchor, domain = work.anchor, Domain(ONE, *work.anchor.shape)
        resolved, a = work.resolve((domain.row.as_index, domain.column.as_index), domain), anchor.operand("a")
        weights = Weights.of(anchor, domain.column.as_index)
        part = Part(domain, (weights,), work.group.pair_distance, resolved.stores, resolved.scatters)
        rows, most_rows = as_rows(a, COPY_BYTES // a.dtype.size), min(domain.rows.high, machine.few_rows)
        assert rows is not None
        return cls(
            replace(domain, columns=const(part.slots)),
            (),
            rows,
            int(a.shape[1]),
            most_rows,
            machine.has_async_copies,
            (part,),
        )

    def with_sibling(self, later: Spec, private: Container[Node]) -> Spec | None:
        if not isinstance(later, GpuStreaming) or later._main_loop != self._main_loop:
            return None
        [new] = later.parts
        needed = [part for part in self.parts if not {*part.written}.isdisjoint(later.read)]
        if not needed and len(self.parts) < _MOST_PARTS:
            parts = (*self.parts, new)
        elif len(needed) == 1 and (gated := needed[0].gating(new, private)):
            parts = tuple(gated if part is needed[0] else part for part in self.parts)
        else:
            return None
        return replace(self, domain=replace(self.domain, columns=const(sum(x.slots for x in parts))), parts=parts)

    def with_prologue(self, earlier: Spec, private: Container[Node], machine: Capabilities) -> Spec | None:
        rows = Domain(ONE, self.domain.rows, const(self.depth))
        in_order = rows.row.as_index * self.depth + rows.column.as_index
        if not isinstance(earlier, GpuLoop) or earlier.domain != rows:
            return None
        is_whole_operand = self.a.start is ZERO and self.a.stride is rows.columns
        computes_it = any((x.target, x.offset) == (self.a.source, in_order) for x in earlier.stores)
        is_read_again = any(x.source in earlier.written for part in self.parts for x in loads(*part.expressions))
        if not (is_whole_operand and computes_it) or is_read_again or _cost(earlier) > _MOST_PROLOGUE_COST:
            return None
        joined = replace(self, prologue=earlier, stores=tuple(x for x in earlier.stores if x.target not in private))
        return joined if joined._fits(_SMALLEST, machine) else None

    def words(self) -> list[str]:
        coding = [str(self._weights.coding)] if self._weights.coding else []
        prologue = ["prologue"] if self.prologue else []
        return ["streaming", self._dtype.name, *coding, f"depth={self.depth}", *prologue]

    def operations(self, sizes: Sizes) -> int:
        columns = sum(int(part.domain.columns) * len(part.weights) for part in self.parts)
        return int(self.domain.rows.evaluate(sizes)) * columns * self.depth * 2

    @property
    def whole_operands(self) -> list[Node]:
        sources = (source for part in self.parts for weights in part.weights for source in weights.sources)
        return [*([] if self.prologue else [self.a.source]), *sources]

    @property
    def streamed_weights(self) -> Node:
        return self._weights.sources[0]

    @property
    def expressions(self) -> list[Expr]:
        return [*(self.prologue.expressions if self.prologue else ()), *(x for p in self.parts for x in p.expressions)]

    @property
    def written(self) -> list[Node]:
        first = [*self.stores, *(self.prologue.row_stores if self.prologue else ())]
        return [*(store.target for store in first), *(node for part in self.parts for node in part.written)]

    def shared_bytes(self, candidate: Stream) -> int:
        ring = candidate.threads * candidate.ring * 2 * COPY_BYTES if self.has_shared_ring else 0
        return ring + self._rows_bytes(candidate)

    def candidates(self, machine: Capabilities, sizes: Sizes) -> Sequence[Stream]:
        """With a block for each tile, more waves share a short depth. With many tiles, more waves hide the widening."""
        if int(self.domain.columns) <= TILE * machine.multiprocessors:
            first = _SMALLEST if self.depth > _DEEP else Stream(512, 4, 1)
        else:
            is_short = self._column_bytes < _LEAST_BYTES_FOR_MORE_WAVES and not self._weights.coding
            first = Stream(256, 8, 2) if is_short else Stream(512, 2, 2)
        return [stream for stream in dict.fromkeys((first, *_STREAMS)) if self._fits(stream, machine)]

    def candidates_of_its_like(self, machine: Capabilities) -> Sequence[Stream]:
        return _STREAMS

    def generate(self, machine: Capabilities) -> Generated:
        symbols = Symbols(accumulator="sum", narrows_indices=True)
        values: dict[str, object] = {"sizes": {"rows": symbols.size(self.domain.rows)}}
        if self.prologue:
            values |= self._prologue_as_text(self.prologue, symbols)
        else:
            values["a"] = f"{symbols.read(self.a.source)} + ({symbols.size(self.a.start)})"
            values["a_stride"] = symbols.size(self.a.stride)
        values |= parts_as_text(self.parts, symbols)
        for source in self.whole_operands:
            symbols.size(source.size)
        small = {x.source: None for x in loads(*self.expressions) if _is_small_constant(x.source)}
        values["small_constants"] = [(symbols.read(node), int(node.size)) for node in small]
        values |= {"type": c_type(self._dtype), "traits": self._weights.traits, "depth": self.depth}
        values |= {"most_rows": self.most_rows, "skeleton": machine.main_loops.format("streaming")}

        def write(stream: Stream) -> Source:
            return finish("gpu/streaming", symbols, shape=self._shape(stream, machine), **values)

        return Generated(symbols, write)

    def _shape(self, stream: Stream, machine: Capabilities) -> dict[str, int]:
        """A block's waves take several tiles at once, or share the depth of one. A step is 64 bytes of a column."""
        tiles, waves = int(self.domain.columns) // TILE, stream.threads // machine.wave_width
        steps = math.ceil(self._column_bytes / (4 * COPY_BYTES))
        needed = min(math.ceil(steps / stream.ring), waves)  # to have a whole tile on its way
        across = min(math.ceil(tiles / (machine.multiprocessors * stream.blocks)), waves // needed)
        each = math.ceil(steps / (waves // across))
        batches = math.ceil(each / stream.ring)
        ring = math.ceil(each / batches)
        return {
            "Tiles": tiles,
            "TilesAtOnce": across,
            "Splits": math.ceil(steps / (batches * ring)),
            "Batches": batches,
            "Ring": ring,
            "Resident": 3 if self.prologue and stream.threads <= 256 else 2,
            "BlocksEach": stream.blocks,
        }

    def _prologue_as_text(self, prologue: GpuLoop, symbols: Symbols) -> dict[str, object]:
        lanes, row = Lanes(prologue.domain, symbols, widest=COPY_BYTES // self._dtype.size), Scope(symbols)
        prologue.add_reductions(lanes, row)
        chunk = row.loop(*lanes.coords)
        lanes.add_staging(chunk, next(x for x in prologue.stores if x.target is self.a.source), "staged")
        if self.stores:
            lanes.add_stores(first_block := Scope(symbols, chunk), self.stores)
            chunk.add_block("if (stores) {", first_block)
        row.add_block("group.for_each([&](index chunk, const Packs& in) {", chunk, "});")
        prologue.add_row_stores(row, "stores && group.is_leader()")
        return {"prologue": row.text_with_stores, **lanes.template_values()}

    @cached_property
    def _main_loop(self) -> tuple[Rows, Index, int, object]:
        return self.a, self.domain.rows, self.depth, self._weights.form

    @property
    def _weights(self) -> Weights:
        return self.parts[0].weights[0]

    @property
    def _dtype(self) -> DType:
        return self.a.source.dtype

    @property
    def _column_bytes(self) -> int:
        coding = self._weights.coding
        return self.depth // _CODES_PER_BYTE[coding.format] if coding else self.depth * self._dtype.size

    def _rows_bytes(self, stream: Stream) -> int:
        """Of a block's shared memory. A wave of 32 lanes has two sums for each of a tile's columns."""
        staged = self.depth * self._dtype.size if self.prologue else 0
        return self.most_rows * (staged + stream.threads // 32 * 2 * TILE * 4 + _ROW_MARGIN_BYTES)

    def _fits(self, stream: Stream, machine: Capabilities) -> bool:
        return self.shared_bytes(stream) <= (machine.later_shared_bytes or machine.shared_memory_bytes)


def _cost(spec: Spec) -> int:
    parts = list(walk(*spec.expressions))
    per_element = (part for part in parts if isinstance(part, Apply) and spec.domain.column in part.coords)
    return sum(COST[part.primitive] for part in per_element) + 8 * len(loads(*spec.expressions))


def _is_small_constant(node: Node) -> bool:
    return isinstance(node.op, Packed) and int(node.size) * node.dtype.size <= _MOST_PREFETCHED_BYTES
