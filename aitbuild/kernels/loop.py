"""Kernels with no anchor. For each row: the reductions over its columns in turn, and then the stores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, Source, finish
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE
from aitbuild.ir.scalar import Apply, Cast, Expr, Indirect, Load, loads, walk
from aitbuild.ir.shapes import Shape
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.lanes import Lanes
from aitbuild.kernels.common.layouts import COPY_BYTES
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Candidate, Reduction, Sizes, Spec, Store
from aitbuild.kernels.common.stores import cpu_stores, cpu_symbols, gpu_stores, gpu_symbols

_MOST_KEPT_CHUNKS = 4  # of a row, in one GPU thread's registers
_THREAD_COUNTS = (4, 8, 16, 32, 64, 128, 256, 512)
_THREADS_TO_FILL = 512  # one multiprocessor


@dataclass(frozen=True)
class RowLanes(Candidate):
    lanes: int  # the GPU threads, or the CPU's running results, that share one row's reduction


@dataclass(frozen=True, eq=False)
class LoopSpec(Spec):
    reductions: tuple[Reduction, ...]
    row_stores: tuple[Store, ...]  # once for each row

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        if axes := work.group.reduced_axes:
            return cls.over(work, axes)
        # The longest rows along which no index needs a division are the ones that vectorise best.
        rank, innermost = len(work.group.shape), innermost_axes(work.group.shape)
        longer = (cls.over(work, tuple(range(first, rank))) for first in range(rank - len(innermost)))
        return next(filter(_has_plain_columns, longer), None) or cls.over(work, innermost)

    @classmethod
    def over(cls, work: Resolver, column_axes: tuple[int, ...], batch_axes: int = 0) -> Self:
        domain, point = work.rows_along(column_axes, batch_axes)
        resolved = work.resolve(point, domain)
        return cls(domain, resolved.stores, resolved.reductions, resolved.row_stores)

    def words(self) -> list[str]:
        types = sorted({node.dtype.name for node in self.written})
        kinds = [reduction.kind for reduction in self.reductions if not self._corrects_a_mean(reduction)]
        return ["reduction", *types, "+".join(kinds)] if self.reductions else ["pointwise", *types]

    @property
    def expressions(self) -> list[Expr]:
        stored = [store.value for store in self.stores + self.row_stores]
        return stored + [reduction.value for reduction in self.reductions]

    @property
    def written(self) -> list[Node]:
        return [store.target for store in self.stores + self.row_stores]

    def _corrects_a_mean(self, reduction: Reduction) -> bool:
        """Whether it is the sum of a norm's deviations. Lock files describe a norm without that."""
        value = reduction.value
        while isinstance(value, Cast):
            value = value.value
        if reduction.kind != "sum" or not isinstance(value, Apply) or value.primitive != "sub":
            return False
        return any(other.kind == "sum" and other.value is value.args[0] for other in self.reductions)


class CpuLoop(LoopSpec):
    def candidates(self, machine: Capabilities, sizes: Sizes) -> Sequence[RowLanes]:
        return [RowLanes(lanes) for lanes in (32, 16, 64)] if self.reductions else []

    def generate(self, machine: Capabilities) -> Generated:
        symbols = cpu_symbols()
        sizes, row = self.domain.as_text(symbols), Scope(symbols)
        for number, reduction in enumerate(self.reductions):
            column = row.loop(self.domain.column)
            result = column.value(reduction.value)
            column.lines.append(f"return {result};")
            call = f"ait::reduce_row<ait::{reduction.kind.title()}, {c_type(reduction.value.dtype)}, kLanes>"
            row.add_block(f"const auto r{number} = {call}(end, [&](index column) AIT_LAMBDA {{", column, "});")
        for store in self.row_stores:
            row.store(store.target, store.offset, store.value)
        values = {"sizes": sizes, "whole_rows": bool(self.reductions), "body": cpu_stores(self, row)}
        return Generated(symbols, lambda lanes: finish("cpu/loop.cpp", symbols, candidate=lanes, **values))


class GpuLoop(LoopSpec):
    def candidates(self, machine: Capabilities, sizes: Sizes) -> Sequence[RowLanes]:
        """First the fewest threads that can keep the longest row in registers, then by their distance from that."""
        if not self.reductions:
            return []
        chunks = (self.domain.columns // self._row_width).high
        fitting = (n for n in _THREAD_COUNTS if chunks <= n * (_MOST_KEPT_CHUNKS if n >= machine.wave_width else 1))
        best = next(fitting, _THREAD_COUNTS[-1])
        if self._reads_across_rows():  # a wave should then span many rows, as long as the GPU stays full
            enough = _THREADS_TO_FILL * machine.multiprocessors / max(self.domain.rows.evaluate(sizes), 1)
            best = next((n for n in _THREAD_COUNTS if enough <= n < best), best)
        return [RowLanes(lanes) for lanes in sorted(_THREAD_COUNTS, key=lambda n: max(n / best, best / n))]

    def generate(self, machine: Capabilities) -> Generated:
        symbols = gpu_symbols()
        sizes = self.domain.as_text(symbols)
        if self.reductions:
            return self._generate_rows(symbols, sizes)
        values = gpu_stores(self, symbols, min(COPY_BYTES // store.target.dtype.size for store in self.stores))
        return Generated(symbols, lambda _: finish("gpu/pointwise", symbols, sizes=sizes, **values))

    def _generate_rows(self, symbols: Symbols, sizes: dict[str, str]) -> Generated:
        lanes, row = Lanes(self.domain, symbols, self._row_width), Scope(symbols)
        self.add_reductions(lanes, row)
        if self.stores:
            chunk = row.loop(*lanes.coords)
            lanes.add_stores(chunk, self.stores)
            row.add_block("group.for_each([&](index chunk, const Packs& in) {", chunk, "});")
        self.add_row_stores(row, "group.is_leader()")
        values = {"sizes": sizes, "body": row.text_with_stores, **lanes.template_values()}

        def write(candidate: RowLanes) -> Source:
            kept = -(-max(lanes.chunk.extent.high, 1) // candidate.lanes)
            shape = {"threads": candidate.lanes, "kept_chunks": kept if kept <= _MOST_KEPT_CHUNKS else 0}
            return finish("gpu/rows", symbols, **shape, **values)

        return Generated(symbols, write)

    def add_reductions(self, lanes: Lanes, row: Scope) -> None:
        """For the threads of static/gpu/rows.h, which `row` knows as `group`."""
        for number, reduction in enumerate(self.reductions):
            lane = row.loop(*lanes.coords)
            result = lanes.value(lane, reduction.value)
            lane.lines.append(f"return {result};")
            call = f"group.template reduce<ait::{reduction.kind.title()}, {c_type(reduction.value.dtype)}>"
            row.add_block(f"const auto r{number} = {call}([&](index chunk, const Packs& in, int lane) {{", lane, "});")

    def add_row_stores(self, row: Scope, condition: str) -> None:
        if self.row_stores:
            leader = Scope(row.symbols, row)
            for store in self.row_stores:
                leader.store(store.target, store.offset, store.value)
            row.add_block(f"if ({condition}) {{", leader)

    @cached_property
    def _row_width(self) -> int:
        """Narrower chunks are worth it if they make every load a whole one, as for a group of 10 channels."""
        tried = [Lanes(self.domain, gpu_symbols(), widest) for widest in (8, 4, 2)]
        return next((x for x in tried if all(map(x.loads_whole_chunks, self._reduced_loads))), tried[0]).width

    @property
    def _reduced_loads(self) -> list[Load]:
        reads = loads(*(reduction.value for reduction in self.reductions))
        return [read for read in reads if self.domain.column in read.coords]

    def _reads_across_rows(self) -> bool:
        """Whether a row's elements are far apart, as for a mean over a channels-last image, or over looked-up rows."""
        column, offsets = self.domain.column, (read.offset for read in self._reduced_loads)
        lookups = [
            x for offset in offsets for x in offset.positions if isinstance(x, Indirect) and column in x.value.coords
        ]
        indices, steps = loads(*(x.value for x in lookups)), {(atom,) for atom in (column, *lookups)}
        reads = [read for read in self._reduced_loads if read not in indices]
        return bool(reads) and all(any(atoms in steps and n >= 16 for atoms, n in x.offset.terms) for x in reads)


def innermost_axes(shape: Shape) -> tuple[int, ...]:
    """The last axis that is longer than 1, and those after it."""
    return tuple(range(max((axis for axis, size in enumerate(shape) if size is not ONE), default=0), len(shape)))


def _has_plain_columns(spec: LoopSpec) -> bool:
    indices = [value for expr in walk(*(store.value for store in spec.stores)) for value in expr.indices]
    divisions = (atom for value in indices + [s.offset for s in spec.stores] for atom in value.atoms)
    return not any(spec.domain.column in part.atoms for atom in divisions for part in atom.parts)
