"""A GPU matmul's candidate tilings, and the cost model that picks one for each range of row counts."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aitbuild.ir.index import Atom, Dim, Index
from aitbuild.manifest.target import GpuTarget
from aitbuild.schedule.specs import MatmulSpec

Typical = Mapping[Atom, Sequence[int]]

_STEP = 64  # depth of one stage of a tensor-core main loop
_BUCKET_ENDS = (128, 512, 2048)
_LARGE = 8192  # more rows than this change no choice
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

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.rows + self.columns) * _STEP * 2


@dataclass(frozen=True)
class Choice:
    most_rows: int | None  # None in the last choice
    tiling: Tiling


def candidates(is_half: bool, target: GpuTarget) -> list[Tiling]:
    if target.kind == "rocm":
        return [Tiling("mfma", *sizes, stages=2) for sizes in ((32, 64), (64, 64), (128, 128))]
    if not is_half:
        return [Tiling("float", 32, 32), Tiling("float", 64, 64), Tiling("float", 128, 128)]
    if target.matrix_unit == "mma":
        tilings = [Tiling("mma", *sizes) for sizes in ((32, 64, 5), (64, 64, 4), (64, 128, 3), (128, 128, 3))]
    else:
        # A small matmul's deep ring holds most of its weights before the kernel ahead of it has finished.
        tilings = [Tiling("wgmma", *sizes) for sizes in ((64, 32, 16), (64, 64, 12), (64, 96, 5), (128, 128, 6, 2))]
        tilings += [Tiling("wgmma", *sizes, teams=2, cluster=2) for sizes in ((64, 128, 8), (128, 96, 7))]
    return [tiling for tiling in tilings if tiling.shared_bytes + 2048 <= target.shared_memory_bytes]


def choose(spec: MatmulSpec, target: GpuTarget, typical: Typical) -> list[Choice]:
    rows = spec.domain.rows
    batches, columns, depth = (
        max(_usual(size, typical)) for size in (spec.domain.batches, spec.domain.columns, spec.depth)
    )
    ends = [end for end in _BUCKET_ENDS if rows.low <= end < rows.high]
    usual_rows = _usual(rows, typical) if typical else []
    choices: list[Choice] = []
    for start, end in zip([0, *ends], [*ends, None], strict=True):
        top = end or max(min(rows.high, _LARGE), rows.low)
        counts = [count for count in usual_rows if start < count <= (end or count)] or [top]
        best = min(
            candidates(spec.dtype.is_half, target),
            key=lambda t: sum(math.log(_cycles(t, n, batches, columns, depth, target)) for n in counts),
        )
        if choices and choices[-1].tiling == best:
            choices.pop()
        choices.append(Choice(end, best))
    return choices


def _usual(size: Index, typical: Typical) -> list[int]:
    """The size at each combination of typical dims. A dim with none counts as the middle of its range."""
    dims = [atom for atom in size.atoms if isinstance(atom, Dim)]
    values = [typical.get(dim) or [math.isqrt(dim.low * dim.high)] for dim in dims]
    return [size.evaluate(dict(zip(dims, chosen, strict=True))) for chosen in itertools.product(*values)]


def _cycles(tiling: Tiling, rows: int, batches: int, columns: int, depth: int, target: GpuTarget) -> float:
    """A multiprocessor's time: its tiles' main loops, bound by arithmetic or by loads, and exposed epilogues."""
    stacked = tiling.rows * tiling.cluster
    tiles = batches * math.ceil(rows / stacked) * tiling.cluster * math.ceil(columns / tiling.columns)
    waves = math.ceil(tiles / target.multiprocessors)
    area = tiling.rows * tiling.columns
    arithmetic = area * _STEP / _PRODUCTS_PER_CYCLE[tiling.unit]
    loading = (tiling.rows + tiling.columns / tiling.cluster) * _STEP * 2 / _BYTES_PER_CYCLE
    step = max(arithmetic, loading, 190) if tiling.unit == "wgmma" else arithmetic + 2 * loading
    epilogues = 1 if tiling.teams > 1 else waves
    return waves * math.ceil(depth / _STEP) * step + epilogues * (1400 + area / 6) + 500 * (tiling.cluster > 1)
