"""The ways in which a kernel can do its work. Lock files name them, so none is ever taken off its list."""

import itertools
from dataclasses import dataclass, fields

from aitbuild.ir.index import is_multiple
from aitbuild.ir.scalar import loads
from aitbuild.manifest.lock import Parameters
from aitbuild.manifest.target import CudaTarget, GpuTarget, Target
from aitbuild.schedule import tilings
from aitbuild.schedule.specs import AttentionSpec, DepthwiseSpec, Domain, LoopSpec, MatmulSpec, Sizes, Spec
from aitbuild.schedule.tilings import Tiling

MOST_KEPT_CHUNKS = 4  # of a row, in one GPU thread's registers
_TEAMS = (4, 8, 16, 32, 64, 128, 256, 512)
_STRIPS, _MOST_LINE_TAPS = (4, 2, 1, 7), 32


@dataclass(frozen=True)
class Blocking:
    """A CPU matmul: the largest block that one task computes, and the depth that it takes at once."""

    rows: int
    columns: int
    depth: int


@dataclass(frozen=True)
class AttentionBlock:
    queries: int
    keys: int
    unit: str = "mma"  # on CUDA, the skeleton: attention_<unit> in static/cuda


@dataclass(frozen=True)
class Team:
    """Reductions over rows: the GPU threads, or the CPU's running results, that share one row."""

    lanes: int


@dataclass(frozen=True)
class Strip:
    """A GPU's depthwise convolution: the neighbouring pixels that one thread computes."""

    pixels: int


Candidate = Tiling | Blocking | AttentionBlock | Team | Strip


def parameters_of(candidate: Candidate) -> Parameters:
    """Defaults are left out, so that a field can be added without changing what a lock file means."""
    values = ((field, getattr(candidate, field.name)) for field in fields(candidate))
    return {field.name: value for field, value in values if value != field.default}


def candidates(spec: Spec, target: Target, sizes: Sizes) -> list[Candidate]:
    """The best guess for these sizes comes first. A kernel with nothing to choose has none."""
    if isinstance(spec, MatmulSpec):
        return [*(_blockings() if target.kind == "cpu" else tilings.ranked(spec, target, sizes))]
    if isinstance(spec, AttentionSpec) and target.kind != "rocm":
        return [*(_cpu_attention() if target.kind == "cpu" else _cuda_attention(spec, target))]
    if isinstance(spec, DepthwiseSpec) and target.kind != "cpu":
        return [*map(Strip, _strips(spec, sizes))]
    if isinstance(spec, LoopSpec) and spec.reductions and not spec.is_across_rows:
        return [*map(Team, (32, 16, 64) if target.kind == "cpu" else _gpu_teams(spec, target, sizes))]
    return []


def shared_bytes(candidate: Candidate, spec: Spec) -> int:
    """The most shared memory that a block of this CUDA kernel asks for when it is launched."""
    if isinstance(candidate, Tiling):
        return candidate.shared_bytes + (tilings.WGMMA_SPARE_BYTES if "wgmma" in candidate.unit else 0)
    if not isinstance(candidate, AttentionBlock) or not isinstance(spec, AttentionSpec):
        return 0
    heads = (spec.head, int(spec.domain.columns))
    if candidate.unit == "wgmma":  # rows are in parts of 128 bytes
        pitch, value_pitch, spare = *(-(-size // 64) * 128 for size in heads), tilings.WGMMA_SPARE_BYTES
    else:  # as AttentionShape in static/cuda/attention_mma.cuh counts it
        pitch, value_pitch, spare = *(-(-size // 16) * 32 + 16 for size in heads), 0
    return candidate.queries * pitch + 2 * candidate.keys * (pitch + value_pitch) + spare


def chunk_width(domain: Domain, widest: int) -> int:
    """How many neighbouring columns a GPU thread takes at once."""
    return next(n for n in (8, 4, 2, 1) if n <= widest and is_multiple(domain.columns, n))


def _blockings() -> list[Blocking]:
    return list(itertools.starmap(Blocking, itertools.product((144, 48, 288), (256, 512), (512, 256, 128))))


def _cpu_attention() -> list[AttentionBlock]:
    return list(itertools.starmap(AttentionBlock, itertools.product((144, 48), (128, 64, 256))))


def _cuda_attention(spec: AttentionSpec, target: CudaTarget) -> list[AttentionBlock]:
    head, value_head = (-(-size // 16) * 16 for size in (spec.head, int(spec.domain.columns)))

    def fits(block: AttentionBlock) -> bool:
        return shared_bytes(block, spec) <= target.shared_memory_bytes

    key_counts = (64, 32, 128) if head + value_head <= 256 else (32,)
    blocks = [block for n in (64, 32, 16, 128) for keys in key_counts if fits(block := AttentionBlock(n, keys))]
    if target.matrix_unit != "wgmma" or max(head, value_head) > 128:
        return blocks
    return [*(AttentionBlock(n, keys, "wgmma") for n in (64, 128) for keys in (64, 128)), *blocks]


def _strips(spec: DepthwiseSpec, sizes: Sizes) -> list[int]:
    """A longer strip loads less for each pixel, but leaves fewer threads. At any batch, four is seldom far behind."""
    slide, line = spec.axes[-1].slide, spec.axes[-1].results.evaluate(sizes)
    if slide.dilation > 1 or slide.size > _MOST_LINE_TAPS:
        return [1]
    return sorted(_STRIPS, key=lambda pixels: pixels > line)


def _gpu_teams(spec: LoopSpec, target: GpuTarget, sizes: Sizes) -> list[int]:
    """First the smallest that can keep the longest row in registers, and then by their distance from that."""
    domain = spec.domain
    chunks = (domain.columns // chunk_width(domain, 8)).high
    fitting = (n for n in _TEAMS if chunks <= n * (MOST_KEPT_CHUNKS if n >= target.wave_width else 1))
    best = next(fitting, _TEAMS[-1])
    if _reads_across_rows(spec):  # a wave should then span many rows, as long as the GPU stays full
        enough = 512 * target.multiprocessors / max(domain.rows.evaluate(sizes), 1)
        best = next((n for n in _TEAMS if enough <= n < best), best)
    return sorted(_TEAMS, key=lambda lanes: max(lanes / best, best / lanes))


def _reads_across_rows(spec: LoopSpec) -> bool:
    """As a mean over a channels-last image does: a row's elements are far apart."""
    column = spec.domain.column
    reads = [x for x in loads(*(reduction.value for reduction in spec.reductions)) if column in x.coords]
    return bool(reads) and all(any(atoms == (column,) and n >= 16 for atoms, n in x.offset.terms) for x in reads)
