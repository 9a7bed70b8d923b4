"""Running reductions along each row. The stores read the running result as their accumulator."""

from dataclasses import dataclass

from aitbuild.codegen.renderer import Scope, Symbols, c_type
from aitbuild.codegen.source import Generated, finish
from aitbuild.ir.graph import Scan
from aitbuild.ir.index import ONE, product
from aitbuild.ir.scalar import Expr
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Spec

_LONGEST_FOR_THREAD, _LONGEST_FOR_WAVE, _BLOCK_THREADS = 16, 1024, 256


@dataclass(frozen=True, eq=False)
class ScanSpec(Spec):
    ops = (Scan,)

    kind: str
    value: Expr
    is_innermost: bool  # whether neighbouring columns are neighbours in memory

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        op = work.anchor.op
        assert isinstance(op, Scan)
        domain, point = work.rows_along((op.axis,))
        is_innermost = product(work.anchor.shape[op.axis + 1 :]) is ONE
        return cls(domain, work.resolve(point, domain).stores, op.kind, work.prologue("values", point), is_innermost)

    def words(self) -> list[str]:
        return ["scan"]

    @property
    def expressions(self) -> list[Expr]:
        return [*super().expressions, self.value]

    def generate(self, machine: Capabilities) -> Generated:
        symbols = Symbols(accumulator="total", narrows_indices=machine.has_narrow_indices)
        sizes, value, body = self.domain.as_text(symbols), Scope(symbols).returning(self.value), Scope(symbols)
        for store in self.stores:
            body.store(store.target, store.offset, store.value)
        values = {
            "skeleton": f"{machine.skeletons}/scan.h",
            "sizes": sizes,
            "type": c_type(self.value.dtype),
            "kind": self.kind.title(),
            "threads": self._threads_for_row(machine),
            "value": value,
            "body": body.text_with_stores,
        }
        return Generated(symbols, lambda _: finish("scan", symbols, **values))

    def _threads_for_row(self, machine: Capabilities) -> int:
        longest = self.domain.columns.high
        is_spread = self.is_innermost or self.domain.rows.high < longest
        if longest <= _LONGEST_FOR_THREAD or not is_spread:
            return 1
        return machine.wave_width if longest <= _LONGEST_FOR_WAVE else _BLOCK_THREADS
