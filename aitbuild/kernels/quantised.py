"""Matmuls by quantised weights, with any number of rows.

Their main loops are those of plain matmuls. Codes are widened on their way into a tile, or else the activations are
codes too, and the two are multiplied as they are.
"""

from dataclasses import dataclass, replace
from typing import Any

from aitbuild.codegen.renderer import Scope, Symbols
from aitbuild.formats.dtypes import STORED_BY_NAME
from aitbuild.ir.graph import Node, QuantisedMatmul
from aitbuild.ir.index import Index, round_up
from aitbuild.ir.quantised import DEPTH_MULTIPLE
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Spec
from aitbuild.kernels.common.tiled import Matrices
from aitbuild.kernels.common.tilings import Tilings
from aitbuild.kernels.common.weights import Weights
from aitbuild.kernels.matmul import CpuMatmul, GpuMatmul, MatmulSpec

_PAIRS = {"int8": "ait::i8x2", "float8_e4m3fn": "ait::f8x2"}


@dataclass(frozen=True, eq=False)
class QuantisedSpec(MatmulSpec):
    """Its `dtype` is that of the activations."""

    ops = (QuantisedMatmul,)
    in_memory = ("a", "b", "scales", "zeros")

    weights: Weights

    @classmethod
    def piece(cls, anchor: Node, machine: Capabilities) -> tuple[int, int]:
        return machine.unit(anchor.operand("a").dtype).piece

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        anchor, matrices = work.anchor, Matrices(work, machine)
        a, domain, epilogue = anchor.operand("a"), matrices.domain, matrices.epilogue
        operands = {"a": matrices.rows("a"), "b": matrices.packed("b")}
        weights = Weights.of(anchor, domain.column.as_index)
        dtype = STORED_BY_NAME[a.dtype.name]  # quantised weights are never rounded to TF32
        return cls(domain, epilogue.stores, operands, dtype, a.shape[1], None, weights, partials=epilogue.partials)

    def words(self) -> list[str]:
        return [*super().words(), str(self.weights.coding)]

    @property
    def whole_operands(self) -> list[Node]:
        return [self.operands["a"].source, *self.weights.sources]

    def _main_loop_values(self, symbols: Symbols, machine: Capabilities) -> dict[str, Any]:
        values, scope = super()._main_loop_values(symbols, machine), Scope(symbols)
        scope.lines.append(f"return {self.weights.addresses(scope)};")
        return values | {"traits": self.weights.traits, "column": scope.text}


class CpuQuantisedMatmul(QuantisedSpec, CpuMatmul):
    main_loops = ("cpu/quantised.cpp", "cpu/integers.cpp")


class GpuQuantisedMatmul(QuantisedSpec, GpuMatmul):
    def tilings(self, machine: Capabilities) -> Tilings:
        if self._multiplies_codes:
            return replace(super().tilings(machine), cutlass=())
        return machine.codes.tilings if self.dtype.is_half else machine.codes.float_tilings

    @property
    def depth_in_halves(self) -> Index:
        return round_up(self.depth, DEPTH_MULTIPLE) // 2 if self._multiplies_codes else super().depth_in_halves

    def extents(self, symbols: Symbols) -> dict[str, str]:
        return {name: f"({size}) / 2" for name, size in super().extents(symbols).items()}

    def _main_loop_values(self, symbols: Symbols, machine: Capabilities) -> dict[str, Any]:
        """Tensor cores take two codes where they would take one half, so a main loop's element is a pair."""
        values = super()._main_loop_values(symbols, machine)
        if not self._multiplies_codes:
            return values
        pair = _PAIRS[self.dtype.name]
        for operand in values["operands"].values():
            operand |= {name: f"({operand[name]}) / 2" for name in ("start", "stride")}
            operand |= {"type": pair, "pointer": f"reinterpret_cast<const {pair}*>({operand['pointer']})"}
        values["sizes"]["depth"] = symbols.size(self.depth_in_halves)
        return {name: value for name, value in values.items() if name not in ("traits", "column")}

    @property
    def _multiplies_codes(self) -> bool:
        return self.dtype.size == 1
