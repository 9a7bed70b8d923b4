"""The tilings that NVIDIA's GPUs have, for each type of operand."""

from dataclasses import dataclass, replace

from aitbuild.kernels.common.tilings import Tiling, Tilings, fitting
from aitbuild.manifest.target import CudaTarget

_FIRST_WITH_ASYNC_COPIES_AND_TF32 = 80


@dataclass(frozen=True)
class CudaTilings:
    halves: Tilings
    floats: Tilings
    tf32: Tilings | None
    codes_as_halves: Tilings
    codes_as_floats: Tilings


def _tilings(unit: str, *shapes: tuple[int, ...], **sharing: int) -> tuple[Tiling, ...]:
    """Each shape has the rows, the columns and perhaps the stages."""
    return tuple(Tiling(unit, *sizes, **sharing) for sizes in shapes)


_ORDINARY_CORES = Tilings(
    modelled=_tilings("float", (32, 32), (64, 64), (128, 128)),
    others=_tilings("float", (32, 64), (64, 32), (64, 128), (128, 64)),
)
_MMA = Tilings(
    modelled=(
        *_tilings("mma", (32, 64, 5), (64, 64, 4), (64, 128, 3), (128, 64, 3), (128, 128, 3)),
        *_tilings("mma", (32, 32, 6), (64, 32, 4), (128, 64, 3), split_k=2),
        *_tilings("mma", (32, 32, 3), split_k=4),
    ),
    others=(
        *_tilings("mma", (32, 64, 4), (64, 64, 3), split_k=2),
        *_tilings("mma", (32, 32, 8), (32, 64, 8), (64, 32, 8), (64, 64, 6), (64, 128, 4), (128, 64, 4)),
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
        *_tilings("wgmma", (128, 160, 6), (128, 192, 5), cooperative=2),
        *_tilings("wgmma", (128, 96, 6), (128, 160, 5), cooperative=2, split_k=2),
        *_tilings("wgmma", (128, 64, 8), cooperative=2, split_k=4),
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
_SPLIT_FLOATS_WIDENING = Tilings(
    modelled=_tilings("mma_3xtf32", (32, 64, 4), (64, 64, 3)),
    others=_tilings("mma_3xtf32", (32, 32, 6), (64, 32, 4), (128, 64, 3)),
)
_SPLIT_FLOATS_MMA = Tilings(
    modelled=(*_SPLIT_FLOATS_WIDENING.modelled, Tiling("mma_3xtf32", 32, 32, 3, split_k=4)),
    others=(*_SPLIT_FLOATS_WIDENING.others, *_tilings("mma_3xtf32", (32, 64, 3), split_k=2)),
)
_SPLIT_FLOATS_WGMMA = Tilings(
    modelled=(
        *_tilings("wgmma_3xtf32", (64, 32, 6), (64, 64, 4), (64, 96, 3)),
        *_tilings("wgmma_3xtf32", (64, 64, 4), split_k=2),
        *_tilings("wgmma_3xtf32", (64, 32, 5), split_k=4),
        *_tilings("wgmma_3xtf32", (128, 64, 6), (128, 96, 5), cooperative=2),
    ),
    others=(Tiling("wgmma_3xtf32", 64, 32, 5, split_k=2), Tiling("wgmma_3xtf32", 64, 64, 3, split_k=4)),
)


def tilings_for(target: CudaTarget) -> CudaTilings:
    if target.compute_capability < _FIRST_WITH_ASYNC_COPIES_AND_TF32:
        return CudaTilings(_TWO_STAGES, _ORDINARY_CORES, None, _TWO_STAGES, _ORDINARY_CORES)

    def that_fit(known: Tilings) -> Tilings:
        listed = (known.modelled, known.others, known.cutlass if target.cutlass else ())
        return Tilings(*(fitting(x, target.shared_memory_bytes) for x in listed))

    has_wgmma = target.matrix_unit == "wgmma"
    halves = that_fit(_WGMMA if has_wgmma else _MMA)
    return CudaTilings(
        halves,
        floats=_for_floats(that_fit(_SPLIT_FLOATS_WGMMA if has_wgmma else _SPLIT_FLOATS_MMA)),
        tf32=_for_floats(halves),
        codes_as_halves=_WIDENING,
        codes_as_floats=_for_floats(that_fit(_SPLIT_FLOATS_WIDENING)),
    )


def _for_floats(known: Tilings) -> Tilings:
    """Tuning tries the ordinary cores too, which on some GPUs are as fast as three products in TF32."""
    others = (*known.others, *_ORDINARY_CORES.modelled, *_ORDINARY_CORES.others)
    return replace(known, others=others, cutlass=(), shallow=_ORDINARY_CORES.modelled)
