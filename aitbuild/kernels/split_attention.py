"""A GPU's attention for few queries. Blocks share out the keys, and the heads that have the same keys share a block."""

import math
from dataclasses import dataclass, replace

from aitbuild.codegen.source import Generated, finish
from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir.graph import Node, Pieces, SplitAttention
from aitbuild.ir.index import const, is_multiple
from aitbuild.kernels.attention import AttentionSpec
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.layouts import COPY_BYTES
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Spec
from aitbuild.kernels.common.stores import gpu_stores, gpu_symbols

_MOST_SPLITS = 8
_MOST_QUERIES = 4  # of a block
_MOST_GROUP = 128
_MOST_LANES = 32  # that share one key


def can_split(attention: Node) -> bool:
    heads = [attention.operand(name).shape[-1] for name in ("key", "value")]
    chunk = COPY_BYTES // attention.operand("key").dtype.size
    return all(is_multiple(head, chunk) and int(head) <= chunk * _MOST_LANES for head in heads)


@dataclass(frozen=True, eq=False)
class GpuSplitAttention(AttentionSpec):
    ops = (SplitAttention,)

    shares: Node | None = None  # where blocks leave their parts of the result, if they cannot pass them on directly

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        spec = super().specify(work, machine)
        shape = (spec.domain.all_rows, const(_MOST_SPLITS), spec.domain.columns + 2)
        return replace(spec, shares=Node(Pieces("sum"), (work.anchor,), shape, FLOAT32))  # type: ignore[call-arg]

    def words(self) -> list[str]:
        return ["split", *super().words()]

    @property
    def written(self) -> list[Node]:
        return [*super().written, *([self.shares] if self.shares else [])]

    def generate(self, machine: Capabilities) -> Generated:
        assert self.shares is not None
        symbols, group = gpu_symbols(), self.heads_with_same_keys(_MOST_GROUP)
        values = self._main_loop_values(symbols) | gpu_stores(self, symbols, widest=1)
        values["shares"] = symbols.write(self.shares)
        symbols.size(self.shares.size)
        values |= self._horizon_values(symbols)
        queries = group * min(self.domain.rows.high, machine.few_rows)
        # Smaller blocks read the keys more often, which pays only while most of the GPU would be idle.
        is_idle = (self.domain.batches // group).high * _MOST_SPLITS * 4 <= machine.multiprocessors
        blocks = math.ceil(queries / (_MOST_QUERIES // 2 if is_idle else _MOST_QUERIES))
        values["shape"] = {"Group": group, "Queries": math.ceil(queries / blocks), "MostSplits": _MOST_SPLITS}
        values["exchange"] = "Cluster" if machine.has_wgmma else "Memory"
        return Generated(symbols, lambda _: finish("gpu/split_attention", symbols, **values))
