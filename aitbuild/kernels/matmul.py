"""Matmuls, and convolutions as matmuls that gather their rows from the image as they go."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from aitbuild.codegen.renderer import Scope, Symbols
from aitbuild.codegen.source import Generated, Source, finish
from aitbuild.formats.dtypes import FLOAT32, DType
from aitbuild.ir import composites, ops, views
from aitbuild.ir.convolution import convolution_by_patches, with_last_axis_in_channels
from aitbuild.ir.graph import Convolution, Matmul, Node, Op, Packed, Slide, with_operands
from aitbuild.ir.index import ONE, ZERO, Index, ceil_div, combine, const, is_multiple, is_nonnegative, product
from aitbuild.ir.scalar import loads
from aitbuild.kernels.common import tilings
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.patches import Patches, convolution_of, lay_out_convolution, legal_convolution, patches_of
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Candidate, Sizes, Spec, size_word
from aitbuild.kernels.common.stores import cpu_stores, cpu_symbols, gpu_stores, gpu_symbols
from aitbuild.kernels.common.tiled import Matrices, Tiled, suits_main_loop
from aitbuild.kernels.common.tilings import Tiling, Tilings

_SHORTEST_RUN = 8  # of channels that a convolution's kernel copies at once
_WIDEST_CHUNK = 8  # of neighbouring results that one GPU thread holds
_MOST_SMALL_WEIGHTS, _LEAST_ROWS_FOR_SMALL_WEIGHTS = 1 << 16, 48  # they fill half of a small L2
_MOST_IN_TINY_PRODUCT = 16  # results
_LEAST_DEPTH_FOR_TF32 = 64  # below it, the ordinary cores keep up with memory, and round less than split floats do


@dataclass(frozen=True)
class Blocking(Candidate):
    """On a CPU: the largest block that one task computes, and the depth that it takes at once."""

    rows: int
    columns: int
    depth: int


_BLOCKINGS = tuple(itertools.starmap(Blocking, itertools.product((144, 48, 288), (256, 512), (512, 256, 128))))


@dataclass(frozen=True, eq=False)
class MatmulSpec(Tiled):
    ops: ClassVar[tuple[type[Op], ...]] = (Matmul, Convolution)
    in_memory = ("a", "b", "image", "weights")

    dtype: DType
    depth: Index
    patches: Patches | None

    @classmethod
    def legalise(cls, anchor: Node, stored_as: DType, machine: Capabilities) -> Node:
        if isinstance(anchor.op, Convolution):
            return _legal_convolution(anchor, stored_as, machine)
        a, b = anchor.operand("a"), anchor.operand("b")
        if not suits_main_loop(anchor):
            return composites.matmul_in_primitives(a, b)
        if a.shape[-1].high > (deepest := machine.unit(stored_as).deepest):
            return _in_stretches(a, b, deepest // 4, anchor)
        may_be_empty = not is_nonnegative(a.shape[-1] - 1)  # and a main loop takes at least one step
        return ops.matmul(*_deeper(a, b, ONE)) if may_be_empty else anchor

    @classmethod
    def lay_out(cls, anchor: Node, machine: Capabilities) -> Node:
        if isinstance(anchor.op, Convolution):
            return lay_out_convolution(anchor, machine)
        unit = machine.unit(anchor.dtype)
        a = unit.rows_of(anchor.operand("a"), anchor.dtype)
        return with_operands(anchor, a=a, b=unit.pack(anchor.operand("b"), anchor.dtype))

    @classmethod
    def piece(cls, anchor: Node, machine: Capabilities) -> tuple[int, int]:
        return machine.unit(anchor.dtype).piece

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        anchor, matrices = work.anchor, Matrices(work, machine)
        left, right = anchor.op.operands
        if isinstance(anchor.op, Convolution):
            a, patches = patches_of(anchor.op, anchor.operand(left), matrices.domain)
        else:
            a, patches = matrices.rows(left), None
        operands, epilogue = {"a": a, "b": matrices.packed(right)}, matrices.epilogue
        depth = anchor.operand(right).shape[-2]
        return cls(matrices.domain, epilogue.stores, operands, anchor.dtype, depth, patches, partials=epilogue.partials)

    def words(self) -> list[str]:
        details = [self.dtype.precision, f"depth={size_word(self.depth)}"]
        return ["convolution", *details, f"taps={self.patches.taps.extent}"] if self.patches else ["matmul", *details]

    def operations(self, sizes: Sizes) -> int:
        return int((self.domain.all_rows * self.domain.columns * self.depth * 2).evaluate(sizes))

    @property
    def streamed_weights(self) -> Node | None:
        b = self.operands["b"]
        return b.source if isinstance(b.source.op, Packed) and not b.is_chosen else None

    def _main_loop_values(self, symbols: Symbols, machine: Capabilities) -> dict[str, Any]:
        values = self.sizes_and_operands(symbols)
        values["sizes"]["depth"] = symbols.size(self.depth)
        values["partials"] = self.partials_as_text(symbols)
        values["piece"] = machine.unit(self.dtype).piece
        return values | {"patches": self.patches and self.patches.as_text(symbols)}


class CpuMatmul(MatmulSpec):
    def candidates(self, machine: Capabilities, sizes: Sizes) -> Sequence[Blocking]:
        return _BLOCKINGS

    def generate(self, machine: Capabilities) -> Generated:
        symbols = cpu_symbols()
        values = self._main_loop_values(symbols, machine)
        values["body"] = cpu_stores(self, Scope(symbols), self._reduced)
        values["prefetches"] = self._prefetches(symbols)

        def write(blocking: Blocking) -> Source:
            """Only the first blocking has the loop for small weights, so tuning can choose the general one."""
            small_weights = self._small_weights if blocking == _BLOCKINGS[0] else None
            return finish("cpu/matmul.cpp", symbols, candidate=blocking, small_weights=small_weights, **values)

        return Generated(symbols, write)

    @property
    def _small_weights(self) -> tuple[int, int] | None:
        """Their depth and columns, if they suit static/cpu/small_weights.h."""
        domain, shape = self.domain, (self.depth, self.domain.columns)
        b = self.operands["b"]
        is_plain = not self.partials and not b.is_chosen and b.source.dtype == FLOAT32
        # A dim's maximum has no say, so that changing it recompiles no kernel.
        has_few_rows = domain.rows.is_const and int(domain.rows) < _LEAST_ROWS_FOR_SMALL_WEIGHTS
        if not is_plain or has_few_rows or not all(x.is_const for x in shape):
            return None
        depth, columns = map(int, shape)
        return (depth, columns) if depth <= _BLOCKINGS[0].depth and depth * columns <= _MOST_SMALL_WEIGHTS else None

    def _prefetches(self, symbols: Symbols) -> str:
        """Asks for the runs of memory that the epilogue will read and write for a row."""
        scope, domain = Scope(symbols), self.domain
        places = [(symbols.read(x.source), x.offset) for x in loads(*(store.value for store in self.stores))]
        for pointer, offset in places + [(symbols.write(store.target), store.offset) for store in self.stores]:
            start = offset - domain.column.as_index
            if domain.row in start.positions and start.positions <= {domain.batch, domain.row}:
                scope.lines.append(f"ait::prefetch_run({pointer} + ({scope.index(start)}), begin, end);")
        return scope.text


class GpuMatmul(MatmulSpec):
    @classmethod
    def legalise(cls, anchor: Node, stored_as: DType, machine: Capabilities) -> Node:
        """A batch of tiny products would leave each of its tiles nearly empty."""
        if (
            isinstance(anchor.op, Matmul)
            and anchor.rank > 2
            and product(anchor.shape[-2:]).high <= _MOST_IN_TINY_PRODUCT
        ):
            return composites.matmul_in_primitives(*anchor.args)
        return super().legalise(anchor, stored_as, machine)

    def tilings(self, machine: Capabilities) -> Tilings:
        return machine.tf32_tilings if self.dtype.is_tf32 and machine.tf32_tilings else machine.unit(self.dtype).tilings

    @property
    def depth_in_halves(self) -> Index:
        """The depth as the cost model counts it."""
        return self.depth * (self.dtype.size // 2)

    def candidates(self, machine: Capabilities, sizes: Sizes) -> Sequence[Tiling]:
        """The cost model's choice, and then the rest, from the most promising."""
        known, domain, depth = self.tilings(machine), self.domain, self.depth_in_halves
        problem = [size.evaluate(sizes) for size in (domain.batches, domain.rows, domain.columns, depth)]

        def cycles(tiling: Tiling) -> float:
            return tilings.cycles(tiling, machine.costs, machine.multiprocessors, problem)

        def usable(listed: Sequence[Tiling]) -> list[Tiling]:
            return [tiling for tiling in listed if tiling.split_k <= math.ceil(depth.low / tilings.STEP)]

        is_shallow = known.shallow and self.depth.high < _LEAST_DEPTH_FOR_TF32
        best, *rest = sorted(usable(known.shallow if is_shallow else known.modelled), key=cycles)
        others = [x for x in usable(known.others) if x != best and x not in rest]
        if is_shallow:
            others = [x for x in others if x.unit == best.unit]
        from_cutlass = sorted(filter(self._suits_cutlass, known.cutlass), key=cycles)
        return [best, *from_cutlass, *sorted(rest + others, key=cycles)]

    def candidates_of_its_like(self, machine: Capabilities) -> Sequence[Tiling]:
        known = self.tilings(machine)
        return [*known.modelled, *known.others, *known.cutlass]

    def shared_bytes(self, candidate: Tiling) -> int:
        return candidate.shared_bytes + (tilings.WGMMA_SPARE_BYTES if "wgmma" in candidate.unit else 0)

    def generate(self, machine: Capabilities) -> Generated:
        symbols = gpu_symbols()
        symbols.looks_ahead = machine.prefetches_weights
        values = self._main_loop_values(symbols, machine)
        values |= gpu_stores(self, symbols, _WIDEST_CHUNK, self._reduced)
        values["b_is_constant"] = self.streamed_weights is not None
        values["extents"] = self.extents(symbols)
        values["windows"] = _windows(self.patches, symbols) if self.patches else {}

        def write(tiling: Tiling) -> Source:
            skeleton, stages = (
                machine.main_loops.format(f"matmul_{tiling.main_loop}"),
                tiling.stages_for(self.depth_in_halves.high),
            )
            return finish("gpu/matmul", symbols, tiling=tiling, skeleton=skeleton, stages=stages, **values)

        return Generated(symbols, write)

    def _suits_cutlass(self, tiling: Tiling) -> bool:
        fits = max(size.high for size in (self.domain.rows, self.domain.columns, self.depth)) < 2**30
        takes_batches = tiling.unit == "cutlass_mma" or self.domain.batches is ONE
        is_plain = not self.patches and not self.operands["b"].is_chosen
        return fits and takes_batches and is_plain and is_multiple(self.depth, 8)


def _windows(patches: Patches, symbols: Symbols) -> dict[str, list[object]]:
    return {
        name: [x.slide.size, x.slide.stride, x.slide.padding, x.slide.dilation]
        + [f"int({symbols.size(size)})" for size in (x.extent, x.results)]
        for name, x in zip(("down", "across"), patches.axes_for_tma, strict=False)
    }


def _legal_convolution(anchor: Node, stored_as: DType, machine: Capabilities) -> Node:
    if _is_plain_matmul(anchor):
        return convolution_by_patches(anchor)
    if (legal := legal_convolution(anchor, stored_as, machine)) is not anchor:
        return legal
    is_mostly_padding = 2 * int(anchor.operand("image").shape[-1]) <= machine.unit(stored_as).row_alignment
    return with_last_axis_in_channels(anchor) if is_mostly_padding else anchor


def _is_plain_matmul(convolution: Node) -> bool:
    """Its patches are the image itself; or they do not overlap, and the image would be copied in any case."""
    slides = convolution_of(convolution).slides
    if all(slide is Slide(1, 1, 0, 1) for slide in slides):
        return True
    is_apart = all(slide.size <= slide.stride for slide in slides)
    return is_apart and not is_multiple(convolution.operand("image").shape[-1], _SHORTEST_RUN)


def _in_stretches(a: Node, b: Node, longest: int, result: Node) -> Node:
    """A batch of shorter products, and then their sum."""
    depth = combine("max", a.shape[-1], ONE)
    count, length = ceil_div(depth, longest), combine("min", depth, const(longest))
    a, b = _deeper(a, b, count * length - a.shape[-1])
    left = views.transpose(views.reshape(a, (*a.shape[:-1], count, length)), -3, -2)
    right = views.reshape(b, (*b.shape[:-2], count, length, b.shape[-1]))
    products = ops.copy(ops.matmul(left, right), FLOAT32)
    return views.reshape(ops.stored_as(ops.reduce("sum", products, [products.rank - 3]), result.dtype), result.shape)


def _deeper(a: Node, b: Node, zeros: Index) -> tuple[Node, Node]:
    same, longer = [(ZERO, ZERO)] * (a.rank - 1), (ZERO, zeros)
    return views.pad(a, [*same, longer]), views.pad(b, [*same[1:], longer, same[0]])
