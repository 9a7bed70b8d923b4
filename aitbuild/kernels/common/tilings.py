"""A GPU matmul's tilings, and the cost model that ranks them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from aitbuild.kernels.common.spec import Candidate
from aitbuild.manifest.target import Costs

WGMMA_SPARE_BYTES = 2048  # of shared memory, for barriers and alignment
STEP = 64  # the depth of one stage of a main loop, in halves
_SMALL_TILE = 32 * 64
_SPLIT_FLOATS = "_3xtf32"  # ends the name of a unit that splits its operands: see static/cuda/tf32.cuh


@dataclass(frozen=True)
class Tiling(Candidate):
    unit: str
    rows: int
    columns: int
    stages: int = 1
    # The rest are wgmma's, but mma has splits too.
    pingpong: int = field(default=1, metadata={"key": "teams"})  # warpgroups that take tiles in turn
    cluster: int = 1  # blocks that share one load of the weights
    split_k: int = field(default=1, metadata={"key": "splits"})  # blocks or slices that share one tile's depth
    cooperative: int = field(default=1, metadata={"key": "bands"})  # warpgroups that share one tile's rows

    @property
    def main_loop(self) -> str:
        """It is matmul_<this> in static/cuda or static/rocm."""
        return self.unit.removesuffix(_SPLIT_FLOATS)

    @property
    def splits_floats(self) -> bool:
        return self.unit.endswith(_SPLIT_FLOATS)

    @property
    def is_persistent(self) -> bool:
        return self.pingpong * self.cooperative > 1 and self.split_k == 1

    def stages_for(self, depth: int) -> int:
        """A ring longer than the depth would only keep other blocks off the multiprocessor."""
        if self.main_loop != "wgmma" or self.is_persistent:
            return self._ring
        return min(self.stages, math.ceil(depth / STEP / self.split_k))

    @property
    def shared_bytes(self) -> int:
        stage = (self.rows + self.columns) * STEP * 2
        if self.main_loop != "wgmma":
            return self._ring * stage * self.split_k
        low_parts = self.columns * STEP * 2 if self.splits_floats else 0
        received = (self.split_k - 1) * self.rows * self.columns * 4 // min(self.split_k, 4)
        return self.stages * (stage + low_parts) + received

    @property
    def _ring(self) -> int:
        """The ordinary cores have two stages, though lock files say 1."""
        return 2 if self.unit == "float" else self.stages


@dataclass(frozen=True)
class Tilings:
    modelled: tuple[Tiling, ...] = ()  # which the cost model was fitted to, and so may choose with no measurement
    others: tuple[Tiling, ...] = ()  # which only tuning chooses
    cutlass: tuple[Tiling, ...] = ()  # which tuning tries with options.cutlass
    shallow: tuple[Tiling, ...] = ()  # on the ordinary cores; for a short depth they take the place of `modelled`


def fitting(tilings: Iterable[Tiling], shared_memory_bytes: int) -> tuple[Tiling, ...]:
    return tuple(tiling for tiling in tilings if tiling.shared_bytes + WGMMA_SPARE_BYTES <= shared_memory_bytes)


def cycles(tiling: Tiling, costs: Costs, multiprocessors: int, problem: Iterable[int]) -> float:
    """A multiprocessor's time: its tiles' main loops, bound by arithmetic or by loads, and exposed epilogues."""
    batches, rows, columns, depth = problem
    stacked = tiling.rows * tiling.cluster
    tiles = batches * math.ceil(rows / stacked) * tiling.cluster * math.ceil(columns / tiling.columns)
    area, steps = tiling.rows * tiling.columns, math.ceil(depth / STEP / tiling.split_k)
    unit = tiling.main_loop.removeprefix("cutlass_")
    arithmetic = area * STEP / costs.products_per_cycle(unit) * (3 if tiling.splits_floats else 1)
    loading = (tiling.rows + tiling.columns / tiling.cluster) * STEP * 2 / costs.bytes_per_cycle
    if unit != "wgmma":
        step = tiling.split_k * (arithmetic + loading) + loading  # slices hide each other's waits
        exchange = costs.slice_cycles * max(area / _SMALL_TILE, 1) if tiling.split_k > 1 else 0
        ending = costs.tile_cycles + exchange + area / costs.results_per_cycle
        return math.ceil(tiles / multiprocessors) * (steps * step + ending)
    usable = multiprocessors * (costs.large_cluster_share if tiling.split_k > 2 else 1)
    if tiling.splits_floats:  # two small blocks share a multiprocessor, and one splits while the other multiplies
        sharing = 2 if not tiling.is_persistent and tiles * tiling.split_k > usable else 1
        usable, arithmetic = usable * sharing, arithmetic * sharing + costs.splitting_cycles
    waves = math.ceil(tiles * tiling.split_k / usable)
    loop = steps * (max(arithmetic, loading, costs.step_cycles) + (costs.cluster_cycles if tiling.cluster > 1 else 0))
    epilogue = area / costs.wgmma_results_per_cycle / math.sqrt(tiling.cooperative)
    if tiling.is_persistent:
        later = max(loop, (loop + epilogue) / 2) if tiling.pingpong > 1 else loop + epilogue
        return costs.persistent_cycles + loop + epilogue + (waves - 1) * later
    cold = costs.cold_step_cycles * max(steps - tiling.stages, 0)  # weights that could not be loaded early
    exchange = costs.split_k_cycles if tiling.split_k > 1 else 0
    if tiling.cooperative > 1:
        exchange = tiling.split_k * area / costs.exchanged_sums_per_cycle
    return waves * (loop + cold + epilogue + exchange) + costs.wave_cycles * (waves - 1)
