"""A GPU matmul's tilings, and the cost model that ranks them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field

from aitbuild.kernels.common.spec import Candidate
from aitbuild.manifest.target import Costs

WGMMA_SPARE_BYTES = 2048  # of shared memory, for barriers and alignment
STEP = 64  # the depth of one stage of a tensor-core main loop


@dataclass(frozen=True)
class Tiling(Candidate):
    unit: str  # the main loop: matmul_<unit> in static/cuda or static/rocm
    rows: int
    columns: int
    stages: int = 1
    # The rest are wgmma's.
    pingpong: int = field(default=1, metadata={"key": "teams"})  # warpgroups that take tiles in turn
    cluster: int = 1  # blocks that share one load of the weights
    split_k: int = field(default=1, metadata={"key": "splits"})  # blocks that each sum a part of one tile's depth
    cooperative: int = field(default=1, metadata={"key": "bands"})  # warpgroups that share one tile's rows

    @property
    def is_persistent(self) -> bool:
        return self.pingpong * self.cooperative > 1

    def stages_for(self, depth: int) -> int:
        """A ring longer than the depth would only keep other blocks off the multiprocessor."""
        if self.unit != "wgmma" or self.is_persistent:
            return self.stages
        return min(self.stages, math.ceil(depth / STEP / self.split_k))

    @property
    def shared_bytes(self) -> int:
        received = (self.split_k - 1) * self.rows * self.columns * 4 // min(self.split_k, 4)
        return self.stages * (self.rows + self.columns) * STEP * 2 + received


@dataclass(frozen=True)
class Tilings:
    modelled: tuple[Tiling, ...] = ()  # which the cost model was fitted to, and so may choose with no measurement
    others: tuple[Tiling, ...] = ()  # which only tuning chooses
    cutlass: tuple[Tiling, ...] = ()  # which tuning tries with options.cutlass


def fitting(tilings: Iterable[Tiling], shared_memory_bytes: int) -> tuple[Tiling, ...]:
    return tuple(tiling for tiling in tilings if tiling.shared_bytes + WGMMA_SPARE_BYTES <= shared_memory_bytes)


def cycles(tiling: Tiling, costs: Costs, multiprocessors: int, problem: Iterable[int]) -> float:
    """A multiprocessor's time: its tiles' main loops, bound by arithmetic or by loads, and exposed epilogues."""
    batches, rows, columns, depth = problem
    stacked = tiling.rows * tiling.cluster
    tiles = batches * math.ceil(rows / stacked) * tiling.cluster * math.ceil(columns / tiling.columns)
    usable = multiprocessors * (costs.large_cluster_share if tiling.split_k > 2 else 1)
    waves = math.ceil(tiles * tiling.split_k / usable)
    area, steps = tiling.rows * tiling.columns, math.ceil(depth / STEP / tiling.split_k)
    unit = tiling.unit.removeprefix("cutlass_")
    arithmetic = area * STEP / costs.products_per_cycle(unit)
    loading = (tiling.rows + tiling.columns / tiling.cluster) * STEP * 2 / costs.bytes_per_cycle
    if unit != "wgmma":
        return waves * (steps * (arithmetic + 2 * loading) + costs.tile_cycles + area / costs.results_per_cycle)
    loop = steps * (max(arithmetic, loading, costs.step_cycles) + (costs.cluster_cycles if tiling.cluster > 1 else 0))
    epilogue = area / costs.wgmma_results_per_cycle / math.sqrt(tiling.cooperative)
    if tiling.is_persistent:
        later = max(loop, (loop + epilogue) / 2) if tiling.pingpong > 1 else loop + epilogue
        return costs.persistent_cycles + loop + epilogue + (waves - 1) * later
    cold = costs.cold_step_cycles * max(steps - tiling.stages, 0)  # weights that could not be loaded early
    exchange = costs.split_k_cycles if tiling.split_k > 1 else 0
    return waves * (loop + cold + epilogue + exchange) + costs.wave_cycles * (waves - 1)
