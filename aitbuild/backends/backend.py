"""All that the compiler knows about one target."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.passes import Pass
from aitbuild.passes.upsampling import convolve_before_upsampling

GPU_PASSES: dict[str, Pass] = {"convolve before upsampling": lambda graph, _: convolve_before_upsampling(graph)}


@dataclass(frozen=True)
class MachineTest:
    """How a library tells whether a machine runs its kernels: see Variant in static/runtime/program.h."""

    cpu_features: Mapping[str, str] = field(default_factory=dict)  # each with the C++ that tests for it
    headers: tuple[str, ...] = ()  # that those tests need
    architecture: str = ""
    compute_capability: int = 0
    runs_on_later: bool = False


@dataclass(frozen=True)
class Backend:
    device: str  # as meta.json names it
    capabilities: Capabilities
    machine_test: MachineTest
    passes: Mapping[str, Pass] = field(default_factory=dict)  # its own, which run before anchors are legalised
    # What every GPU offers a block, where kernels ask for more when they are launched. None where they do not.
    static_shared_bytes: int | None = None

    @property
    def enqueues_kernels(self) -> bool:
        """Whether a call only enqueues its kernels, and so cannot act on what they compute."""
        return self.device != "cpu"
