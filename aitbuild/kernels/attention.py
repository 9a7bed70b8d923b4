"""Attention in one kernel. The domain's rows are the queries, and its columns the values' head."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from aitbuild.codegen.renderer import Scope, Symbols, literal
from aitbuild.codegen.source import Generated, finish
from aitbuild.formats.dtypes import FLOAT32, DType
from aitbuild.ir import composites
from aitbuild.ir.access import as_rows
from aitbuild.ir.graph import Attention, Input, Node, Scatter, State, with_operands
from aitbuild.ir.index import Coord, const, is_multiple, is_nonnegative
from aitbuild.ir.scalar import Expr, Substitution, cast, constant, coords_of
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.layouts import in_rows
from aitbuild.kernels.common.masks import horizon_of
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Candidate, Domain, Sizes, Spec, size_word
from aitbuild.kernels.common.stores import cpu_stores, cpu_symbols, gpu_stores, gpu_symbols
from aitbuild.kernels.common.tiled import Matrices, Tiled, suits_main_loop

_LARGEST_CPU_HEAD = 512
LARGEST_HEAD = 256  # whose sums fit in a GPU's registers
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
        return max(heads) <= LARGEST_HEAD

    @classmethod
    def legalise(cls, anchor: Node, stored_as: DType, machine: Capabilities) -> Node:
        key, value = anchor.operand("key"), anchor.operand("value")
        heads_fit = all(x.shape[-1].is_const for x in (key, value))
        heads_fit = heads_fit and cls.has_kernel(stored_as, (int(key.shape[-1]), int(value.shape[-1])), machine)
        if suits_main_loop(anchor) and heads_fit and is_nonnegative(key.shape[-2] - 1):
            return anchor
        return in_matmuls(anchor)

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
    def has_kernel(cls, dtype: DType, heads: tuple[int, int], machine: Capabilities) -> bool:
        return max(heads) <= _LARGEST_CPU_HEAD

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


def in_matmuls(anchor: Node) -> Node:
    assert isinstance(anchor.op, Attention)
    query, key, value, bias = anchor.args
    return composites.attention_in_matmuls(query, key, value, bias, anchor.op.scale)


def _is_half_cache(operand: Node) -> bool:
    return operand.dtype.is_half and isinstance(operand.base.op, State | Input | Scatter) and bool(as_rows(operand, 1))
