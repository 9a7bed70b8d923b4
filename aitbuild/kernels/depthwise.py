"""Convolutions that keep their channels apart. The domain's rows are the pixels, and its columns the channels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from aitbuild.codegen.renderer import Scope, Symbols
from aitbuild.codegen.source import Generated, finish
from aitbuild.formats.dtypes import DType
from aitbuild.ir.graph import Convolution, Node, Slide
from aitbuild.ir.index import product
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.layouts import COPY_BYTES
from aitbuild.kernels.common.patches import (
    Patches,
    WindowAxis,
    convolution_of,
    lay_out_convolution,
    legal_convolution,
    patches_of,
    window_axes,
)
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Candidate, Sizes, Spec
from aitbuild.kernels.common.stores import cpu_stores, cpu_symbols, gpu_stores, gpu_symbols
from aitbuild.kernels.common.tiled import Matrices, Tiled

_STRIPS = (4, 2, 1, 7)
_MOST_LINE_TAPS = 32
_MOST_PIXELS_PER_LINE = 32  # for each line of an image, if its lines are to be the units of work
_MOST_CPU_LINE_TAPS = 7  # whose weights fit in the registers


@dataclass(frozen=True)
class Strip(Candidate):
    pixels: int  # the neighbours that one GPU thread computes


@dataclass(frozen=True, eq=False)
class DepthwiseSpec(Tiled):
    in_memory = ("image", "weights")

    patches: Patches
    axes: tuple[WindowAxis, ...]

    @classmethod
    def takes(cls, anchor: Node) -> bool:
        return isinstance(anchor.op, Convolution) and anchor.op.is_depthwise

    @classmethod
    def legalise(cls, anchor: Node, stored_as: DType, machine: Capabilities) -> Node:
        return legal_convolution(anchor, stored_as, machine)

    @classmethod
    def lay_out(cls, anchor: Node, machine: Capabilities) -> Node:
        return lay_out_convolution(anchor, machine)

    @classmethod
    def reduces_lines(cls, anchor: Node) -> bool:
        op = convolution_of(anchor)
        lines = product(op.space[:-1]).high
        return _has_strips(op.slides[-1]) and lines > 1 and op.space[-1].high <= _MOST_PIXELS_PER_LINE * lines

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        op, image, matrices = convolution_of(work.anchor), work.anchor.operand("image"), Matrices(work, machine)
        pixels, patches = patches_of(op, image, matrices.domain)
        operands = {"a": pixels, "b": replace(matrices.packed("weights"), stride=matrices.domain.columns)}
        epilogue, axes = matrices.epilogue, window_axes(op, image)
        return cls(matrices.domain, epilogue.stores, operands, patches, axes, partials=epilogue.partials)

    def words(self) -> list[str]:
        return ["depthwise", *sorted(partial.kind for partial in self.partials)]

    def operations(self, sizes: Sizes) -> int:
        return int((self.domain.all_rows * self.domain.columns * self.patches.taps.extent * 2).evaluate(sizes))

    def _main_loop_values(self, symbols: Symbols) -> dict[str, Any]:
        values = self.sizes_and_operands(symbols)
        return values | {"patches": self.patches.as_text(symbols), "partials": self.partials_as_text(symbols)}


class CpuDepthwise(DepthwiseSpec):
    def generate(self, machine: Capabilities) -> Generated:
        symbols, last = cpu_symbols(), self.axes[-1]
        values = self._main_loop_values(symbols)
        values["body"] = cpu_stores(self, Scope(symbols), self._reduced)
        slides = last.slide.dilation == 1 and last.slide.stride < last.slide.size <= _MOST_CPU_LINE_TAPS
        values |= {"line_taps": last.slide.size if slides else 1, "stride": last.slide.stride if slides else 1}
        values["sizes"]["line"] = symbols.size(last.results)
        return Generated(symbols, lambda _: finish("cpu/depthwise.cpp", symbols, **values))


class GpuDepthwise(DepthwiseSpec):
    def candidates(self, machine: Capabilities, sizes: Sizes) -> Sequence[Strip]:
        """A longer strip loads less for each pixel, but leaves fewer threads. At any batch, 4 is seldom far behind."""
        slide, line = self.axes[-1].slide, self.axes[-1].results.evaluate(sizes)
        if self.partials:
            return [Strip(_STRIPS[0])]  # another would add the pixels in another order
        if not _has_strips(slide):
            return [Strip(1)]
        return [Strip(pixels) for pixels in sorted(_STRIPS, key=lambda pixels: pixels > line)]

    def generate(self, machine: Capabilities) -> Generated:
        symbols, (*outer, last) = gpu_symbols(), self.axes
        values = self._main_loop_values(symbols)
        values |= gpu_stores(self, symbols, COPY_BYTES // self.operands["a"].source.dtype.size, self._reduced)
        values["sizes"] |= {"line": symbols.size(last.results), "image_line": symbols.size(last.extent)}
        values |= {"slide": last.slide, "outer_bits": (1 << min(sum(x.slide.size for x in outer), 31)) - 1}
        values["fixed_line"] = int(last.results) if last.results.is_const else 0
        return Generated(symbols, lambda strip: finish("gpu/depthwise", symbols, strip=strip, **values))


def _has_strips(slide: Slide) -> bool:
    return slide.dilation == 1 and slide.size <= _MOST_LINE_TAPS
