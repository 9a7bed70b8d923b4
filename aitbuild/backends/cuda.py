"""NVIDIA GPUs, from sm_75 on."""

from functools import partial

from aitbuild.backends.backend import GPU_PASSES, Backend, MachineTest
from aitbuild.backends.cuda_tilings import tilings_for
from aitbuild.kernels.common.capabilities import Capabilities, CodeUnit, MatmulUnit
from aitbuild.kernels.common.layouts import COPY_BYTES, in_columns, in_permuted_columns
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
from aitbuild.kernels.tensor_core_attention import TensorCoreAttention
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

_FIRST_WITH_FP8 = 89
_STATIC_SHARED_BYTES = 48 * 1024
_SMALLEST_SHARED_BYTES = 99 * 1024  # that a block can have on any GPU after sm_80: sm_86, sm_89 and sm_120


def backend(target: CudaTarget) -> Backend:
    tilings = tilings_for(target)
    later_bytes = min(_SMALLEST_SHARED_BYTES, target.shared_memory_bytes)
    capabilities = Capabilities(
        KINDS,
        GpuLoop,
        skeletons="gpu",
        float_unit=MatmulUnit(
            in_permuted_columns, row_alignment=COPY_BYTES // 4, deepest=1 << 14, piece=(16, 32), tilings=tilings.floats
        ),
        half_unit=MatmulUnit(
            in_permuted_columns, row_alignment=COPY_BYTES // 2, deepest=1 << 16, piece=(16, 32), tilings=tilings.halves
        ),
        codes=CodeUnit(
            pack=in_permuted_columns,
            pack_scales=partial(in_columns, alignment=1),
            activations=("int8", "fp8") if target.compute_capability >= _FIRST_WITH_FP8 else ("int8",),
            tilings=tilings.codes_as_halves,
            float_tilings=tilings.codes_as_floats,
        ),
        few_rows=16,
        prefetches_weights=True,
        main_loops="cuda/{}.cuh",
        tf32_tilings=tilings.tf32,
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
    return Backend("cuda", capabilities, test, GPU_PASSES, static_shared_bytes=_STATIC_SHARED_BYTES)
