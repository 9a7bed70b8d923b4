"""A GPU matmul's candidate tilings, and the cost model that ranks them."""

import math
from dataclasses import dataclass

from aitbuild.ir.index import ONE, is_multiple
from aitbuild.manifest.target import CudaTarget, GpuTarget
from aitbuild.schedule.specs import MatmulSpec, Sizes

_STEP = 64  # depth of one stage of a tensor-core main loop
# Of one multiprocessor. The cost model's figures are fitted to an H200's times on BERT's matmuls,
# except MFMA's, which is an MI100's stated peak in float16.
_PRODUCTS_PER_CYCLE = {"float": 64, "mma": 1200, "wgmma": 2000, "mfma": 512}
_BYTES_PER_CYCLE = 80


@dataclass(frozen=True)
class Tiling:
    unit: str  # the main loop: matmul_<unit> in static/cuda or static/rocm
    rows: int
    columns: int
    stages: int = 1
    teams: int = 1  # wgmma: warpgroups that take tiles in turn
    cluster: int = 1  # wgmma: blocks that share one load of the weights
    splits: int = 1  # wgmma: blocks that share one tile, each with a part of the depth

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.rows + self.columns) * _STEP * 2 + (self.splits - 1) * self.rows * self.columns * 4


def modelled(is_half: bool, target: GpuTarget) -> list[Tiling]:
    """Those that the cost model was fitted to, and so may choose with no measurement."""
    if target.kind == "rocm":
        return [Tiling("mfma", *sizes) for sizes in ((32, 64), (64, 64), (128, 128))]
    if not is_half:
        return [Tiling("float", 32, 32), Tiling("float", 64, 64), Tiling("float", 128, 128)]
    if target.matrix_unit == "mma":
        tilings = [Tiling("mma", *sizes) for sizes in ((32, 64, 5), (64, 64, 4), (64, 128, 3), (128, 128, 3))]
    else:
        # A small matmul's deep ring holds most of its weights before the kernel ahead of it has finished.
        tilings = [Tiling("wgmma", *sizes) for sizes in ((64, 32, 16), (64, 64, 12), (64, 96, 5), (128, 128, 6, 2))]
        tilings += [Tiling("wgmma", *sizes, teams=2, cluster=2) for sizes in ((64, 128, 8), (128, 96, 7))]
    return _fitting(tilings, target)


def others(is_half: bool, target: GpuTarget) -> list[Tiling]:
    """Those that only tuning chooses."""
    if target.kind == "rocm":
        return [Tiling("mfma", *sizes) for sizes in ((32, 128), (64, 128), (128, 64))]
    if not is_half:
        return [Tiling("float", *sizes) for sizes in ((32, 64), (64, 32), (64, 128), (128, 64))]
    if target.matrix_unit == "mma":
        shapes = [(32, 32, 8), (32, 64, 8), (64, 32, 8), (64, 64, 6), (64, 128, 4), (128, 64, 3), (128, 64, 4)]
        shapes += [(128, 128, 2), (128, 128, 4), (128, 256, 3), (256, 128, 3)]
        return _fitting([Tiling("mma", *sizes) for sizes in shapes], target)
    shapes = [(64, 32, 8), (64, 64, 6), (64, 96, 10), (64, 128, 4), (64, 128, 8), (64, 192, 6), (128, 64, 4)]
    tilings = [Tiling("wgmma", *sizes) for sizes in shapes]
    shapes = [(64, 128, 8), (64, 192, 7), (64, 256, 5), (128, 64, 9), (128, 96, 7), (128, 128, 6)]
    tilings += [Tiling("wgmma", *sizes, teams=2, cluster=cluster) for sizes in shapes for cluster in (1, 2)]
    shapes = [(64, 32, 6), (64, 32, 12), (64, 64, 6), (64, 64, 12)]
    tilings += [Tiling("wgmma", *sizes, splits=count) for sizes in shapes for count in (2, 4, 8)]
    return [tiling for tiling in _fitting(tilings, target) if tiling not in modelled(is_half, target)]


def from_cutlass(target: GpuTarget) -> list[Tiling]:
    if target.kind == "cuda" and target.matrix_unit == "wgmma":  # few, since each takes half a minute to compile
        return [Tiling("cutlass_wgmma", 64, 64, 8), Tiling("cutlass_wgmma", 128, 128, 6, cluster=2)]
    shapes = ((64, 64, 4), (128, 128, 3), (128, 256, 3))
    return _fitting([Tiling("cutlass_mma", *sizes) for sizes in shapes], target)


def conditional(target: CudaTarget) -> list[Tiling]:
    """Those that depend on more of a kernel than its description says."""
    return [*(x for x in others(True, target) if x.splits > 1), *(from_cutlass(target) if target.cutlass else ())]


def ranked(spec: MatmulSpec, target: GpuTarget, sizes: Sizes) -> list[Tiling]:
    """The cost model's choice, and then the rest, from the most promising."""
    problem = [
        size.evaluate(sizes) for size in (spec.domain.batches, spec.domain.rows, spec.domain.columns, spec.depth)
    ]

    def cycles(tiling: Tiling) -> float:
        return _cycles(tiling, target, *problem)

    best, *rest = sorted(modelled(spec.dtype.is_half, target), key=cycles)
    steps = math.ceil(spec.depth.low / _STEP)
    rest += (tiling for tiling in others(spec.dtype.is_half, target) if tiling.splits <= steps)
    return [
        best,
        *(sorted(from_cutlass(target), key=cycles) if _suits_cutlass(spec, target) else ()),
        *sorted(rest, key=cycles),
    ]


def _suits_cutlass(spec: MatmulSpec, target: GpuTarget) -> bool:
    if target.kind != "cuda" or not target.cutlass or not spec.dtype.is_half or spec.patches:
        return False
    fits = max(size.high for size in (spec.domain.rows, spec.domain.columns, spec.depth)) < 2**30
    return fits and is_multiple(spec.depth, 8) and (target.matrix_unit == "mma" or spec.domain.batches is ONE)


def _fitting(tilings: list[Tiling], target: GpuTarget) -> list[Tiling]:
    return [tiling for tiling in tilings if tiling.shared_bytes + 2048 <= target.shared_memory_bytes]


def _cycles(tiling: Tiling, target: GpuTarget, *problem: int) -> float:
    """A multiprocessor's time: its tiles' main loops, bound by arithmetic or by loads, and exposed epilogues."""
    batches, rows, columns, depth = problem
    stacked = tiling.rows * tiling.cluster
    tiles = batches * math.ceil(rows / stacked) * tiling.cluster * math.ceil(columns / tiling.columns)
    waves = math.ceil(tiles * tiling.splits / target.multiprocessors)
    area = tiling.rows * tiling.columns
    unit = tiling.unit.removeprefix("cutlass_")
    arithmetic = area * _STEP / _PRODUCTS_PER_CYCLE[unit]
    loading = (tiling.rows + tiling.columns / tiling.cluster) * _STEP * 2 / _BYTES_PER_CYCLE
    step = max(arithmetic, loading, 190) if unit == "wgmma" else arithmetic + 2 * loading
    steps, epilogues = math.ceil(depth / _STEP / tiling.splits), 1 if tiling.teams > 1 else waves
    return waves * steps * step + epilogues * (1400 + area / 6) + 500 * (tiling.cluster * tiling.splits > 1)
