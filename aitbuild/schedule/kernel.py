"""One launch in a schedule."""

from dataclasses import dataclass

from aitbuild.ir.graph import Region
from aitbuild.kernels.common.spec import Spec


@dataclass(frozen=True, eq=False)
class Kernel:
    spec: Spec
    origins: tuple[int, ...]  # of the nodes fused into it
    reason: str  # why it is no part of an earlier kernel
    region: Region | None  # the loop that launches it
