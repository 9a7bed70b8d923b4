"""A GPU matmul's candidate tilings, and the cost model that ranks them."""

import math
from dataclasses import dataclass

from aitbuild.ir.index import ONE, is_multiple
from aitbuild.manifest.target import CudaTarget, GpuTarget
from aitbuild.schedule.specs import MatmulSpec, Sizes

WGMMA_SPARE_BYTES = 2048  # of shared memory, for barriers and alignment
_STEP = 64  # depth of one stage of a tensor-core main loop
# Of one multiprocessor. The cost model's figures are fitted to an H200's times on transformers and ResNet,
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
    bands: int = 1  # wgmma: warpgroups that share one tile, each with a part of the rows

    @property
    def is_persistent(self) -> bool:
        return self.teams * self.bands > 1

    def stages_for(self, depth: int) -> int:
        """A ring longer than the depth would only keep other blocks off the multiprocessor."""
        if self.unit != "wgmma" or self.is_persistent:
            return self.stages
        return min(self.stages, math.ceil(depth / _STEP / self.splits))

    @property
    def shared_bytes(self) -> int:
        received = (self.splits - 1) * self.rows * self.columns * 4 // min(self.splits, 4)
        return self.stages * (self.rows + self.columns) * _STEP * 2 + received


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
        tilings = [
            *_wgmma((64, 32, 16), (64, 64, 12), (64, 96, 10)),
            *_wgmma((64, 64, 12), splits=2),
            *_wgmma((64, 32, 12), splits=4),
            *_wgmma((64, 128, 8), (128, 64, 9), (128, 128, 6), teams=2),
            *_wgmma((128, 192, 5), bands=2),
            *_wgmma((192, 192, 4), bands=3),
        ]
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
    tilings = [
        *_wgmma((64, 32, 8), (64, 64, 6), (64, 128, 8)),
        *(tiling for count in (2, 4, 8) for tiling in _wgmma((64, 32, 6), splits=count)),
        *_wgmma((64, 64, 6), splits=4),
        *_wgmma((64, 192, 7), (128, 96, 7), (128, 128, 6), teams=2, cluster=2),
        *_wgmma((128, 64, 8), (128, 128, 6), (256, 64, 5), (256, 128, 4), bands=2),
        *_wgmma((128, 192, 5), bands=2, cluster=2),
        *_wgmma((192, 128, 5), bands=3),
    ]
    return _fitting(tilings, target)


def from_cutlass(target: GpuTarget) -> list[Tiling]:
    if target.kind == "cuda" and target.matrix_unit == "wgmma":  # few, since each takes half a minute to compile
        return [Tiling("cutlass_wgmma", 64, 64, 8), Tiling("cutlass_wgmma", 128, 128, 6, cluster=2)]
    shapes = ((64, 64, 4), (128, 128, 3), (128, 256, 3))
    return _fitting([Tiling("cutlass_mma", *sizes) for sizes in shapes], target)


def conditional(target: CudaTarget) -> list[Tiling]:
    """Those that depend on more of a kernel than its description says."""
    splitting = (x for x in (*modelled(True, target), *others(True, target)) if x.splits > 1)
    return [*splitting, *(from_cutlass(target) if target.cutlass else ())]


def ranked(spec: MatmulSpec, target: GpuTarget, sizes: Sizes) -> list[Tiling]:
    """The cost model's choice, and then the rest, from the most promising."""
    problem = [
        size.evaluate(sizes) for size in (spec.domain.batches, spec.domain.rows, spec.domain.columns, spec.depth)
    ]

    def cycles(tiling: Tiling) -> float:
        return _cycles(tiling, target, *problem)

    def usable(tilings: list[Tiling]) -> list[Tiling]:
        return [tiling for tiling in tilings if tiling.splits <= math.ceil(spec.depth.low / _STEP)]

    best, *rest = sorted(usable(modelled(spec.dtype.is_half, target)), key=cycles)
    rest += usable(others(spec.dtype.is_half, target))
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


def _wgmma(*shapes: tuple[int, int, int], **sharing: int) -> list[Tiling]:
    return [Tiling("wgmma", *sizes, **sharing) for sizes in shapes]


def _fitting(tilings: list[Tiling], target: GpuTarget) -> list[Tiling]:
    return [tiling for tiling in tilings if tiling.shared_bytes + WGMMA_SPARE_BYTES <= target.shared_memory_bytes]


def _cycles(tiling: Tiling, target: GpuTarget, *problem: int) -> float:
    """A multiprocessor's time: its tiles' main loops, bound by arithmetic or by loads, and exposed epilogues."""
    batches, rows, columns, depth = problem
    stacked = tiling.rows * tiling.cluster
    tiles = batches * math.ceil(rows / stacked) * tiling.cluster * math.ceil(columns / tiling.columns)
    # Large clusters leave some multiprocessors of each group unused.
    waves = math.ceil(tiles * tiling.splits / (target.multiprocessors * (0.9 if tiling.splits > 2 else 1)))
    area, steps = tiling.rows * tiling.columns, math.ceil(depth / _STEP / tiling.splits)
    unit = tiling.unit.removeprefix("cutlass_")
    arithmetic = area * _STEP / _PRODUCTS_PER_CYCLE[unit]
    loading = (tiling.rows + tiling.columns / tiling.cluster) * _STEP * 2 / _BYTES_PER_CYCLE
    if unit != "wgmma":
        return waves * (steps * (arithmetic + 2 * loading) + 1400 + area / 6)
    loop = steps * (max(arithmetic, loading, 190) + (20 if tiling.cluster > 1 else 0))
    epilogue = area / 9 / math.sqrt(tiling.bands)
    if tiling.is_persistent:
        later = max(loop, (loop + epilogue) / 2) if tiling.teams > 1 else loop + epilogue
        return 500 + loop + epilogue + (waves - 1) * later
    cold = 30 * max(steps - tiling.stages, 0)  # weights that could not be loaded early
    return waves * (loop + cold + epilogue + (900 if tiling.splits > 1 else 0)) + 1000 * (waves - 1)
