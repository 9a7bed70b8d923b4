"""A call of an operator that the user has written in C++, CUDA or HIP."""

import math
from dataclasses import dataclass

from aitbuild.codegen.renderer import Symbols
from aitbuild.codegen.source import Generated, finish
from aitbuild.ir import ops
from aitbuild.ir.graph import Custom, Node, View, with_args
from aitbuild.ir.index import ONE, Index
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Domain, Sizes, Spec


@dataclass(frozen=True, eq=False)
class CustomSpec(Spec):
    ops = (Custom,)
    has_epilogue = False

    op: Custom
    inputs: tuple[Node, ...]
    target: Node

    @classmethod
    def stored_names(cls, anchor: Node) -> tuple[str, ...]:
        return anchor.op.operands

    @classmethod
    def lay_out(cls, anchor: Node, machine: Capabilities) -> Node:
        """Dense, and in the types that the model gave them."""
        assert isinstance(anchor.op, Custom)
        pairs = zip(anchor.args, filter(None, anchor.op.inputs), strict=True)
        dense = (
            x if x.dtype.name == dtype.name and not isinstance(x.op, View) else ops.copy(x, dtype) for x, dtype in pairs
        )
        return with_args(anchor, tuple(dense))

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        anchor = work.anchor
        assert isinstance(anchor.op, Custom)
        return cls(Domain(ONE, ONE, anchor.size), (), anchor.op, anchor.args, anchor)

    def words(self) -> list[str]:
        return ["custom", self.op.name]

    def bytes_moved(self, sizes: Sizes) -> dict[Node, int]:
        """The scratch memory follows the outputs, and is not counted."""
        return super().bytes_moved(sizes) | {self.target: self.op.scratch_offset.evaluate(sizes)}

    @property
    def whole_operands(self) -> list[Node]:
        return list(self.inputs)

    @property
    def written(self) -> list[Node]:
        return [self.target]

    def generate(self, machine: Capabilities) -> Generated:
        symbols, op, given = Symbols(), self.op, iter(self.inputs)

        def input_of(x: Node) -> tuple[str, int, list[str]]:
            return f"(void*){symbols.read(x)}", x.dtype.code, list(map(symbols.size, x.shape))

        def place(offset: Index) -> str:
            return f"(char*){symbols.write(self.target)} + ({symbols.size(offset)})"

        def number(value: Index | float) -> tuple[str, str]:
            if isinstance(value, Index):
                return f"int64_t({symbols.size(value)})", f"double({symbols.size(value)})"
            if math.isfinite(value):
                return f"int64_t({int(value) if abs(value) < 2**63 else 0})", repr(value)
            return "0", "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"

        values = {
            "skeleton": f"{machine.skeletons}/custom.h",
            "sizes": {},
            "function": op.name.replace("::", "_").replace(".", "_"),
            "inputs": [input_of(next(given)) if dtype else ("nullptr", 0, []) for dtype in op.inputs],
            "outputs": [(place(x.offset), x.dtype.code, list(map(symbols.size, x.shape))) for x in op.outputs],
            "arguments": [(x.name, list(map(number, x.numbers)), x.text) for x in op.arguments],
            "scratch": place(op.scratch_offset),
            "scratch_bytes": op.scratch_bytes,
            "flag": symbols.requirements.setdefault(f"the custom operator {op.name} failed", "failed0"),
        }
        return Generated(symbols, lambda _: finish("custom", symbols, **values))
