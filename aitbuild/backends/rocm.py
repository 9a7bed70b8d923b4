"""AMD GPUs with MFMA."""

from functools import partial

from aitbuild.backends.backend import GPU_PASSES, Backend, MachineTest
from aitbuild.kernels.attention import MfmaAttention
from aitbuild.kernels.common.capabilities import Capabilities, CodeUnit, MatmulUnit
from aitbuild.kernels.common.layouts import COPY_BYTES, in_columns
from aitbuild.kernels.common.tilings import Tiling, Tilings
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
from aitbuild.manifest.target import RocmTarget

KINDS = (
    GpuStreaming,
    GpuQuantisedMatmul,
    GpuDepthwise,
    GpuMatmul,
    GpuSplitAttention,
    MfmaAttention,
    ScanSpec,
    SortSpec,
    CustomSpec,
    SuppressSpec,
    SampleSpec,
    ScatterSpec,
)

_TILINGS = Tilings(
    modelled=tuple(Tiling("mfma", *sizes) for sizes in ((32, 64), (64, 64), (128, 128))),
    others=tuple(Tiling("mfma", *sizes) for sizes in ((32, 128), (64, 128), (128, 64))),
)


def backend(target: RocmTarget) -> Backend:
    capabilities = Capabilities(
        KINDS,
        GpuLoop,
        skeletons="gpu",
        float_unit=_unit(element_bytes=4, deepest=1 << 14),
        half_unit=_unit(element_bytes=2, deepest=1 << 16),
        codes=CodeUnit(
            partial(in_columns, alignment=COPY_BYTES),
            partial(in_columns, alignment=1),
            tilings=_TILINGS,
            float_tilings=_TILINGS,
        ),
        few_rows=16,
        main_loops="rocm/{}.h",
        has_narrow_indices=True,
        splits_long_rows=True,
        wave_width=target.wave_width,
        multiprocessors=target.multiprocessors,
        shared_memory_bytes=target.shared_memory_bytes,
        costs=target.costs,
    )
    return Backend("rocm", capabilities, MachineTest(architecture=target.architecture), GPU_PASSES)


def _unit(element_bytes: int, deepest: int) -> MatmulUnit:
    alignment = COPY_BYTES // element_bytes
    return MatmulUnit(partial(in_columns, alignment=alignment), alignment, deepest, piece=(16, 32), tilings=_TILINGS)
