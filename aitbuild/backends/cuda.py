"""NVIDIA GPUs, from sm_75 on."""

from functools import partial

from aitbuild.backends.backend import Backend, MachineTest
from aitbuild.kernels.attention import TensorCoreAttention
from aitbuild.kernels.common.capabilities import Capabilities, CodeUnit, MatmulUnit
from aitbuild.kernels.common.layouts import COPY_BYTES, in_columns, in_permuted_columns
from aitbuild.kernels.common.tilings import Tiling, Tilings, fitting
from aitbuild.kernels.custom import CustomSpec
from aitbuild.kernels.depthwise import GpuDepthwise
from aitbuild.kernels.loop import GpuLoop
from aitbuild.kernels.matmul import GpuMatmul
from aitbuild.kernels.quantised import GpuQuantisedMatmul
from aitbuild.kernels.sample import SampleSpec
from aitbuild.kernels.scan import ScanSpec
from aitbuild.kernels.scatter import ScatterSpec
from aitbuild.kernels.sort import SortSpec
from aitbuild.kernels.split_attention import GpuSplitAttention
from aitbuild.kernels.streaming import GpuStreaming
from aitbuild.kernels.suppress import SuppressSpec
from aitbuild.manifest.target import CudaTarget

KINDS = (
    GpuStreaming,
    GpuQuantisedMatmul,
    GpuDepthwise,
    GpuMatmul,
    GpuSplitAttention,
    TensorCoreAttention,
    ScanSpec,
    SortSpec,
    CustomSpec,
    SuppressSpec,
    SampleSpec,
    ScatterSpec,
)

_FIRST_WITH_ASYNC_COPIES, _FIRST_WITH_FP8 = 80, 89
_STATIC_SHARED_BYTES = 48 * 1024
_SMALLEST_SHARED_BYTES = 99 * 1024  # that a block can have on any GPU after sm_80: sm_86, sm_89 and sm_120


def _tilings(unit: str, *shapes: tuple[int, ...], **sharing: int) -> tuple[Tiling, ...]:
    """Each shape has the rows, the columns and perhaps the stages."""
    return tuple(Tiling(unit, *sizes, **sharing) for sizes in shapes)


_FLOAT = Tilings(
    modelled=_tilings("float", (32, 32), (64, 64), (128, 128)),
    others=_tilings("float", (32, 64), (64, 32), (64, 128), (128, 64)),
)
_MMA = Tilings(
    modelled=_tilings("mma", (32, 64, 5), (64, 64, 4), (64, 128, 3), (128, 128, 3)),
    others=(
        *_tilings("mma", (32, 32, 8), (32, 64, 8), (64, 32, 8), (64, 64, 6), (64, 128, 4), (128, 64, 3), (128, 64, 4)),
        *_tilings("mma", (128, 128, 2), (128, 128, 4), (128, 256, 3), (256, 128, 3)),
    ),
    cutlass=_tilings("cutlass_mma", (64, 64, 4), (128, 128, 3), (128, 256, 3)),
)
_WIDENING = Tilings(
    modelled=_tilings("mma", (32, 64, 5), (64, 64, 4), (64, 128, 3), (128, 128, 3)),
    others=_tilings("mma", (32, 32, 8), (64, 32, 8), (128, 64, 4), (256, 128, 2)),
)
# Where a copy has ended when it returns, more stages gain nothing. The largest takes all of sm_75's shared memory.
_TWO_STAGES = Tilings(
    modelled=_tilings("mma", (32, 64, 2), (64, 64, 2), (64, 128, 2), (128, 128, 2)),
    others=_tilings("mma", (32, 32, 2), (64, 32, 2), (128, 64, 2)),
)
_WGMMA = Tilings(
    # A small matmul's deep ring holds most of its weights before the kernel ahead of it has finished.
    modelled=(
        *_tilings("wgmma", (64, 32, 16), (64, 64, 12), (64, 96, 10)),
        *_tilings("wgmma", (64, 64, 12), split_k=2),
        *_tilings("wgmma", (64, 32, 12), split_k=4),
        *_tilings("wgmma", (64, 128, 8), (128, 64, 9), (128, 128, 6), pingpong=2),
        *_tilings("wgmma", (128, 192, 5), cooperative=2),
        *_tilings("wgmma", (192, 192, 4), cooperative=3),
    ),
    others=(
        *_tilings("wgmma", (64, 32, 8), (64, 64, 6), (64, 128, 8)),
        *(Tiling("wgmma", 64, 32, 6, split_k=count) for count in (2, 4, 8)),
        *_tilings("wgmma", (64, 64, 6), split_k=4),
        *_tilings("wgmma", (64, 192, 7), (128, 96, 7), (128, 128, 6), pingpong=2, cluster=2),
        *_tilings("wgmma", (128, 64, 8), (128, 128, 6), (256, 64, 5), (256, 128, 4), cooperative=2),
        *_tilings("wgmma", (128, 192, 5), cooperative=2, cluster=2),
        *_tilings("wgmma", (192, 128, 5), cooperative=3),
    ),
    # Few, since each takes half a minute to compile.
    cutlass=(Tiling("cutlass_wgmma", 64, 64, 8), Tiling("cutlass_wgmma", 128, 128, 6, cluster=2)),
)


def backend(target: CudaTarget) -> Backend:
    known = _WGMMA if target.matrix_unit == "wgmma" else _MMA
    listed = (known.modelled, known.others, known.cutlass if target.cutlass else ())
    tilings, widening = Tilings(*(fitting(x, target.shared_memory_bytes) for x in listed)), _WIDENING
    if target.compute_capability < _FIRST_WITH_ASYNC_COPIES:
        tilings = widening = _TWO_STAGES
    later_bytes = min(_SMALLEST_SHARED_BYTES, target.shared_memory_bytes)
    capabilities = Capabilities(
        KINDS,
        GpuLoop,
        skeletons="gpu",
        float_unit=MatmulUnit(
            pack=partial(in_columns, alignment=1),
            row_alignment=1,
            deepest=1 << 14,
            piece=(4, 32),
            widest_chunk=2,
            tilings=_FLOAT,
        ),
        half_unit=MatmulUnit(
            pack=in_permuted_columns,
            row_alignment=COPY_BYTES // 2,
            deepest=1 << 16,
            piece=(16, 32),
            tilings=tilings,
        ),
        codes=CodeUnit(
            pack=in_permuted_columns,
            pack_scales=partial(in_columns, alignment=1),
            activations=("int8", "fp8") if target.compute_capability >= _FIRST_WITH_FP8 else ("int8",),
            tilings=widening,
        ),
        few_rows=16,
        main_loops="cuda/{}.cuh",
        has_wgmma=target.matrix_unit == "wgmma",
        has_async_copies=True,
        has_narrow_indices=True,
        splits_long_rows=True,
        wave_width=32,
        multiprocessors=target.multiprocessors,
        shared_memory_bytes=target.shared_memory_bytes,
        later_shared_bytes=later_bytes if target.runs_on_later else None,
        costs=target.costs,
    )
    test = MachineTest(compute_capability=target.compute_capability, runs_on_later=target.runs_on_later)
    return Backend("cuda", capabilities, test, static_shared_bytes=_STATIC_SHARED_BYTES)
