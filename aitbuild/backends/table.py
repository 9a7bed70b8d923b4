"""Which back end serves a target."""

from typing import assert_never

from aitbuild.backends import cpu, cuda, rocm
from aitbuild.backends.backend import Backend
from aitbuild.manifest.target import CpuTarget, CudaTarget, RocmTarget, Target


def backend_for(target: Target) -> Backend:
    match target:
        case CpuTarget():
            return cpu.backend(target)
        case CudaTarget():
            return cuda.backend(target)
        case RocmTarget():
            return rocm.backend(target)
        case _:
            assert_never(target)
