"""Attention on NVIDIA's tensor cores: which heads it takes, and in which blocks."""

import itertools
import math
from collections.abc import Iterable, Sequence

from aitbuild.codegen.source import Generated, Source, finish
from aitbuild.formats.dtypes import FLOAT32, DType
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Attention, Node
from aitbuild.ir.index import ONE, is_multiple, product
from aitbuild.ir.scalar import Const
from aitbuild.kernels.attention import LARGEST_HEAD, AttentionBlock, AttentionSpec, in_matmuls
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.masks import horizon_of
from aitbuild.kernels.common.spec import Sizes
from aitbuild.kernels.common.stores import gpu_stores, gpu_symbols
from aitbuild.kernels.common.tilings import WGMMA_SPARE_BYTES

_LARGEST_WGMMA_KEY = 512
_LARGEST_SMALL_HEAD = 128
_LEAST_BUSY_SHARE = 0.9
_MOST_STORED_SCORES = 1 << 28  # counted for each half of the values; storing more would take close to a gigabyte
_LONG_SEQUENCE = 1024


class TensorCoreAttention(AttentionSpec):
    @classmethod
    def has_kernel(cls, dtype: DType, heads: tuple[int, int], machine: Capabilities) -> bool:
        if not dtype.is_half and machine.tf32_tilings is None:
            return False
        if machine.has_wgmma and dtype.is_half:
            return heads[0] <= _LARGEST_WGMMA_KEY and heads[1] <= LARGEST_HEAD
        room = machine.later_shared_bytes or machine.shared_memory_bytes
        return max(heads) <= LARGEST_HEAD and _shared_bytes(AttentionBlock(16, 32), heads, dtype) <= room

    @classmethod
    def legalise(cls, anchor: Node, stored_as: DType, machine: Capabilities) -> Node:
        """Values too wide for the registers are cut in two. Each half computes the scores for itself."""
        is_wide = anchor.shape[-1].high > LARGEST_HEAD and is_multiple(anchor.shape[-1], 2)
        fused = _with_values_halved(anchor) if is_wide else anchor
        is_large = is_wide or anchor.operand("key").shape[-1].high > LARGEST_HEAD
        if super().legalise(fused, stored_as, machine) is not fused or (is_large and not _pays(fused, machine)):
            return in_matmuls(anchor)
        return views.reshape(views.transpose(fused, -3, -2), anchor.shape) if is_wide else anchor

    def candidates(self, machine: Capabilities, sizes: Sizes) -> Sequence[AttentionBlock]:
        def that_fit(blocks: Iterable[AttentionBlock]) -> list[AttentionBlock]:
            return [block for block in dict.fromkeys(blocks) if self.shared_bytes(block) <= machine.shared_memory_bytes]

        key_counts = (
            (64, 32, 128) if self.dtype.is_half and sum(_round_up(x, 16) for x in self._heads) <= 256 else (32,)
        )
        with_mma = that_fit(AttentionBlock(queries, keys) for queries in (64, 32, 16, 128) for keys in key_counts)
        if not (machine.has_wgmma and self.dtype.is_half):
            best = self._best_for_mma(machine, sizes)
            return sorted(with_mma, key=lambda block: block != best)
        if max(self._heads) > _LARGEST_SMALL_HEAD:
            shapes = itertools.product(self._queries_for_large_heads(machine, sizes), (64, 32))
            return that_fit(AttentionBlock(queries, keys, "wgmma") for queries, keys in shapes) + with_mma
        others = (AttentionBlock(queries, keys, "wgmma") for queries in (64, 128) for keys in (64, 128))
        return [*dict.fromkeys((self._best_for_wgmma(machine, sizes), *others)), *with_mma]

    def _queries_for_large_heads(self, machine: Capabilities, sizes: Sizes) -> tuple[int, int]:
        """The better count first. Blocks of 64 wait for the cache, but give more multiprocessors a share."""
        most_for_small_blocks = (4 if self._has_horizon else 1) * 64 * machine.multiprocessors
        return (64, 128) if self.domain.all_rows.evaluate(sizes) <= most_for_small_blocks else (128, 64)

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


def _pays(fused: Node, machine: Capabilities) -> bool:
    """With the largest heads, one kernel matches two matmuls only where its blocks keep the whole GPU busy."""
    blocks = product(fused.shape[:-2]).high * math.ceil(fused.shape[-2].high / 128)
    is_busy = blocks >= _LEAST_BUSY_SHARE * _round_up(blocks, machine.multiprocessors)
    return is_busy or fused.operand("bias").size.high > _MOST_STORED_SCORES


def _with_values_halved(anchor: Node) -> Node:
    """As a batch of two attentions."""
    query, key, value, bias = anchor.args
    value = views.transpose(views.reshape(value, (*value.shape[:-1], 2, value.shape[-1] // 2)), -3, -2)
    query, key, bias = (views.reshape(x, (*x.shape[:-2], ONE, *x.shape[-2:])) for x in (query, key, bias))
    assert isinstance(anchor.op, Attention)
    return ops.attention(query, key, value, bias, anchor.op.scale)


def _shared_bytes(candidate: AttentionBlock, heads: tuple[int, int], dtype: DType) -> int:
    if candidate.unit == "wgmma":  # rows are in parts of 128 bytes
        pitch, value_pitch, spare = *(_round_up(size, 64) * 2 for size in heads), WGMMA_SPARE_BYTES
    else:  # as AttentionShape in static/cuda/attention_mma.cuh counts it
        pitch, value_pitch, spare = *(_round_up(size, 16) * dtype.size + 16 for size in heads), 0
    return candidate.queries * pitch + 2 * candidate.keys * (pitch + value_pitch) + spare


def _round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
