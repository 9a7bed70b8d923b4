"""Winograd's method on a CPU. The domain's rows are the pixels, and the patches' rows the tiles of 2x2 pixels."""

from dataclasses import dataclass, replace

from aitbuild.codegen.renderer import Scope
from aitbuild.codegen.source import Generated, finish
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Index, product
from aitbuild.ir.shapes import Shape
from aitbuild.ir.winograd import Winograd, tile_windows
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.patches import Patches, convolution_of, lay_out_convolution, patches_of
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.kernels.common.spec import Sizes, Spec
from aitbuild.kernels.common.stores import cpu_stores, cpu_symbols
from aitbuild.kernels.common.tiled import Matrices, Tiled

MOST_CHANNELS = 1024  # whose transforms fit a thread's scratch space in static/cpu/winograd.h


@dataclass(frozen=True, eq=False)
class CpuWinograd(Tiled):
    ops = (Winograd,)
    in_memory = ("image", "weights")

    patches: Patches
    space: Shape
    tiles: Index

    @classmethod
    def lay_out(cls, anchor: Node, machine: Capabilities) -> Node:
        return lay_out_convolution(anchor, machine)

    @classmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec:
        op, image, matrices = convolution_of(work.anchor), work.anchor.operand("image"), Matrices(work, machine)
        windows = tile_windows(op)
        tiles = image.shape[0] * product(windows.space)
        pixels, patches = patches_of(windows, image, replace(matrices.domain, rows=tiles))
        operands = {"a": pixels, "b": matrices.packed("weights")}
        return cls(matrices.domain, matrices.epilogue.stores, operands, patches, op.space, tiles)

    def words(self) -> list[str]:
        return ["winograd"]

    def operations(self, sizes: Sizes) -> int:
        terms = self.patches.taps.extent * self.patches.channels
        return int((self.tiles * self.domain.columns * terms * 2).evaluate(sizes))

    def generate(self, machine: Capabilities) -> Generated:
        symbols = cpu_symbols()
        values = self.sizes_and_operands(symbols)
        values["sizes"] |= zip(("height", "width", "tiles"), map(symbols.size, (*self.space, self.tiles)), strict=True)
        values |= {"patches": self.patches.as_text(symbols), "body": cpu_stores(self, Scope(symbols))}
        return Generated(symbols, lambda _: finish("cpu/winograd.cpp", symbols, **values))
