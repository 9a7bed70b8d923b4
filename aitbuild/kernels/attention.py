"""Attention in one kernel. The domain's rows are the queries, and its columns the values' head."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from aitbuild.codegen.renderer import Scope, Symbols, literal
from aitbuild.codegen.source import Generated, Source, finish
from aitbuild.formats.dtypes import FLOAT32, DType
from aitbuild.ir import composites
from aitbuild.ir.access import as_rows
from aitbuild.ir.graph import Attention, Input, Node, Scatter, State, with_operands
from aitbuild.ir.index import Coord, const, is_multiple, is_nonnegative
from aitbuild.ir.scalar import Const, Expr, Substitution, cast, constant, coords_of
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.layouts import in_rows
from aitbuild.kernels.common.masks import horizon_of
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Candidate, Domain, Sizes, Spec, size_word
from aitbuild.kernels.common.stores import cpu_stores, cpu_symbols, gpu_stores, gpu_symbols
from aitbuild.kernels.common.tiled import Matrices, Tiled, suits_main_loop
from aitbuild.kernels.common.tilings import WGMMA_SPARE_BYTES

_LARGEST_HEAD = 256
_LARGEST_WGMMA_HEAD = 128
_LONG_SEQUENCE = 1024
_MOST_CPU_GROUP = 8


@dataclass(frozen=True)
class AttentionBlock(Candidate):
    queries: int
    keys: int
    unit: str = "mma"  # on tensor cores, the skeleton: attention_<unit> in static/cuda


@dataclass(frozen=True, eq=False)
class AttentionSpec(Tiled):
    ops = (Attention,)
    in_memory = ("query", "key", "value")

    dtype: DType
    scores: Domain
    head: int
    scale: float
    bias: Expr  # over `scores`

    @classmethod
    def has_kernel(cls, dtype: DType, heads: tuple[int, int], machine: Capabilities) -> bool:
        """Given the sizes of a key and of a value."""
        return True

    @classmethod
    def legalise(cls, anchor: Node, stored_as: DType, machine: Capabilities) -> Node:
        assert isinstance(anchor.op, Attention)
        query, key, value, bias = anchor.args
        heads_fit = all(x.shape[-1].is_const and int(x.shape[-1]) <= _LARGEST_HEAD for x in (key, value))
        heads_fit = heads_fit and cls.has_kernel(stored_as, (int(key.shape[-1]), int(value.shape[-1])), machine)
        if suits_main_loop(anchor) and heads_fit and is_nonnegative(key.shape[-2] - 1):
            return anchor
        return composites.attention_in_matmuls(query, key, value, bias, anchor.op.scale)

    @classmethod
    def lay_out(cls, anchor: Node, machine: Capabilities) -> Node:
        unit = machine.unit(anchor.dtype)
        dtype = unit.activations or anchor.dtype
        operands = {name: in_rows(anchor.operand(name), dtype, unit.row_alignment) for name in cls.in_memory}
        return with_operands(anchor, **operands)

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        anchor, matrices = work.anchor, Matrices(work, machine)
        assert isinstance(anchor.op, Attention)
        keys, head = anchor.operand("key").shape[-2:]
        scores = replace(matrices.domain, columns=keys)
        bias = work.prologue("bias", (*matrices.batch, scores.row.as_index, scores.column.as_index))
        operands, stores = {name: matrices.rows(name) for name in cls.in_memory}, matrices.epilogue.stores
        return cls(matrices.domain, stores, operands, anchor.dtype, scores, int(head), anchor.op.scale, bias)

    def words(self) -> list[str]:
        return ["attention", self.dtype.precision, f"head={self.head}", f"keys={size_word(self.scores.columns)}"]

    def operations(self, sizes: Sizes) -> int:
        return int((self.scores.all_rows * self.scores.columns * (self.domain.columns + self.head) * 2).evaluate(sizes))

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, self.bias]

    def heads_with_same_keys(self, most: int) -> int:
        """How many neighbouring batches have the same keys and values, as in grouped-query attention."""
        batches = self.domain.batches

        def share_them(count: int) -> bool:
            outer, inner = Coord(batches // count, "outer"), Coord(const(count), "inner")
            move = Substitution({self.domain.batch: outer.as_index * count + inner.as_index})
            return all(inner not in coords_of(move.index(self.operands[name].start)) for name in ("key", "value"))

        return next((n for n in range(most, 1, -1) if is_multiple(batches, n) and share_them(n)), 1)

    def _horizon_values(self, symbols: Symbols) -> dict[str, str]:
        """Those of horizon.j2."""
        if (horizon := horizon_of(self.bias, self.scores)) is None:
            return {}
        return {
            "horizon": Scope(symbols).returning(horizon.keys),
            "bias_within_horizon": Scope(symbols).returning(cast(horizon.bias, FLOAT32)),
        }

    def _main_loop_values(self, symbols: Symbols) -> dict[str, Any]:
        values = self.sizes_and_operands(symbols)
        values["sizes"]["keys"] = symbols.size(self.scores.columns)
        return values | {
            "head": self.head,
            "value_head": int(self.domain.columns),
            "scale": literal(constant(self.scale, FLOAT32).value, FLOAT32),
            "queries_share_bias": self.scores.row not in self.bias.coords,
            "bias": Scope(symbols).returning(cast(self.bias, FLOAT32)),
        }


class CpuAttention(AttentionSpec):
    @classmethod
    def lay_out(cls, anchor: Node, machine: Capabilities) -> Node:
        """A cache of halves is read where it lies, since a copy would cost as much as the cache is large."""
        caches = {name: x for name in ("key", "value") if _is_half_cache(x := anchor.operand(name))}
        return with_operands(super().lay_out(anchor, machine), **caches)

    def candidates(self, machine: Capabilities, sizes: Sizes) -> Sequence[AttentionBlock]:
        return list(itertools.starmap(AttentionBlock, itertools.product((144, 48), (128, 64, 256))))

    def generate(self, machine: Capabilities) -> Generated:
        symbols = cpu_symbols()
        values = self._main_loop_values(symbols) | {"body": cpu_stores(self, Scope(symbols))}
        values |= self._horizon_values(symbols) | {"group": self.heads_with_same_keys(_MOST_CPU_GROUP)}
        return Generated(symbols, lambda block: finish("cpu/attention.cpp", symbols, candidate=block, **values))


class MfmaAttention(AttentionSpec):
    def generate(self, machine: Capabilities) -> Generated:
        symbols, skeleton = gpu_symbols(), machine.main_loops.format("attention")
        values = self._main_loop_values(symbols) | gpu_stores(self, symbols, widest=4)
        values["extents"] = self.extents(symbols)
        return Generated(symbols, lambda _: finish("gpu/attention", symbols, block=None, skeleton=skeleton, **values))


class TensorCoreAttention(AttentionSpec):
    @classmethod
    def has_kernel(cls, dtype: DType, heads: tuple[int, int], machine: Capabilities) -> bool:
        if not dtype.is_half and machine.tf32_tilings is None:
            return False
        room = machine.later_shared_bytes or machine.shared_memory_bytes
        return _shared_bytes(AttentionBlock(16, 32), heads, dtype) <= room

    def candidates(self, machine: Capabilities, sizes: Sizes) -> Sequence[AttentionBlock]:
        head, value_head = (_round_up(size, 16) for size in self._heads)
        key_counts = (64, 32, 128) if self.dtype.is_half and head + value_head <= 256 else (32,)
        blocks = (AttentionBlock(queries, keys) for queries in (64, 32, 16, 128) for keys in key_counts)
        fitting = [block for block in blocks if self.shared_bytes(block) <= machine.shared_memory_bytes]
        if not (machine.has_wgmma and self.dtype.is_half) or max(head, value_head) > _LARGEST_WGMMA_HEAD:
            best = self._best_for_mma(machine, sizes)
            return sorted(fitting, key=lambda block: block != best)
        others = (AttentionBlock(queries, keys, "wgmma") for queries in (64, 128) for keys in (64, 128))
        return [*dict.fromkeys((self._best_for_wgmma(machine, sizes), *others)), *fitting]

    def _best_for_mma(self, machine: Capabilities, sizes: Sizes) -> AttentionBlock:
        """Over a long sequence the blocks wait for the cache, unless more queries share each copy."""
        has_few_blocks = self.domain.all_rows.evaluate(sizes) <= 64 * machine.multiprocessors
        takes_all_keys = has_few_blocks and self._has_keys(65, 128) and max(self._heads) <= 64
        return AttentionBlock(
            128 if self._is_long(sizes) and not self._has_horizon else 64, 128 if takes_all_keys else 64
        )

    def _best_for_wgmma(self, machine: Capabilities, sizes: Sizes) -> AttentionBlock:
        """TMA is slow with rows that are not whole lines of the cache, so more queries then share each copy."""
        has_many_blocks = self.domain.all_rows.evaluate(sizes) >= 2 * 128 * machine.multiprocessors
        if self.head % 64 != 0 and self.domain.rows.evaluate(sizes) >= _LONG_SEQUENCE:
            return AttentionBlock(
                128, 128 if self._has_keys(65) and not self._has_horizon and max(self._heads) <= 80 else 64, "wgmma"
            )
        if self._has_horizon:
            return AttentionBlock(128 if has_many_blocks and self._is_long(sizes) else 64, 64, "wgmma")
        return AttentionBlock(64, 128 if self._has_keys(128) and max(self._heads) <= 64 else 64, "wgmma")

    def _is_long(self, sizes: Sizes) -> bool:
        return all(size.evaluate(sizes) >= _LONG_SEQUENCE for size in (self.domain.rows, self.scores.columns))

    def _has_keys(self, least: int, most: float = math.inf) -> bool:
        """In every call. Of a dynamic number a call may have few, and their block costs as much as a whole one."""
        return self.scores.columns.is_const and least <= int(self.scores.columns) <= most

    @property
    def _has_horizon(self) -> bool:
        return horizon_of(self.bias, self.scores) is not None

    def shared_bytes(self, candidate: AttentionBlock) -> int:
        return _shared_bytes(candidate, self._heads, self.dtype)

    def generate(self, machine: Capabilities) -> Generated:
        symbols, keys = gpu_symbols(), self.scores.columns
        values = self._main_loop_values(symbols) | gpu_stores(self, symbols, widest=8)
        values["extents"] = self.extents(symbols)
        values |= self._horizon_values(symbols)
        values["splits_floats"] = self.dtype == FLOAT32
        values["is_plain"] = isinstance(self.bias, Const) and self.bias.value == 0 and 1e-30 < self.scale <= 1

        def write(block: AttentionBlock) -> Source:
            own = {
                "skeleton": machine.main_loops.format(f"attention_{block.unit}"),
                "stages": 2 if keys.high > block.keys else 1,
                "last_keys": _round_up((keys % block.keys).high, 16),
            }
            return finish("gpu/attention", symbols, block=block, **own, **values)

        return Generated(symbols, write)

    @property
    def _heads(self) -> tuple[int, int]:
        return self.head, int(self.domain.columns)


def _shared_bytes(candidate: AttentionBlock, heads: tuple[int, int], dtype: DType) -> int:
    if candidate.unit == "wgmma":  # rows are in parts of 128 bytes
        pitch, value_pitch, spare = *(_round_up(size, 64) * 2 for size in heads), WGMMA_SPARE_BYTES
    else:  # as AttentionShape in static/cuda/attention_mma.cuh counts it
        pitch, value_pitch, spare = *(_round_up(size, 16) * dtype.size + 16 for size in heads), 0
    return candidate.queries * pitch + 2 * candidate.keys * (pitch + value_pitch) + spare


def _is_half_cache(operand: Node) -> bool:
    return operand.dtype.is_half and isinstance(operand.base.op, State | Input | Scatter) and bool(as_rows(operand, 1))


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
