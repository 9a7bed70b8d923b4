"""Target files: everything that the compiler knows about a machine."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from aitbuild.manifest.document import Document, Schema, suggestion
from aitbuild.support.files import data_folder

_Rate = Annotated[FiniteFloat, Field(ge=0.001)]
_Cycles = Annotated[FiniteFloat, Field(ge=0)]


class CpuTarget(Schema):
    format: Literal[1]
    kind: Literal["cpu"]
    machine: Literal["x86_64", "aarch64"]
    flags: list[str]
    features: list[Annotated[str, Field(pattern=r"^[a-z0-9.]+$")]] = []  # as GCC names them
    vector_bytes: Literal[16, 32, 64]
    tile_rows: int = Field(ge=1, le=14)  # the matmul's register tile
    tile_vectors: Literal[1, 2, 4]
    least_panel_width: Literal[4, 8, 16, 32, 64] = 4  # of packed weights, which several levels can then share

    @property
    def panel_width(self) -> int:
        return max(self.vector_bytes // 4 * self.tile_vectors, self.least_panel_width)


class Costs(Schema):
    """What one multiprocessor's work costs. These only rank a matmul's tilings where no lock file does.

    The defaults are fitted to an H200's times on transformers and ResNet, but MFMA's, which is an MI100's stated peak.
    """

    float_products_per_cycle: _Rate = 64
    mma_products_per_cycle: _Rate = 1200
    wgmma_products_per_cycle: _Rate = 2000
    mfma_products_per_cycle: _Rate = 512
    bytes_per_cycle: _Rate = 80  # that it loads
    results_per_cycle: _Rate = 6  # that an epilogue stores
    tile_cycles: _Cycles = 1400  # to start a tile
    slice_cycles: _Cycles = 300  # to add up the parts of a small tile that one block's slices have summed
    # The rest are wgmma's.
    splitting_cycles: _Cycles = 550  # added to a step whose floats are split
    wgmma_results_per_cycle: _Rate = 9
    step_cycles: _Cycles = 190  # the least that one step of the main loop takes
    cluster_cycles: _Cycles = 20  # added to a step where blocks share a load
    cold_step_cycles: _Cycles = 30  # added to a step whose weights were not loaded ahead
    split_k_cycles: _Cycles = 900  # to add up a tile's parts
    exchanged_sums_per_cycle: _Rate = 11  # in its place, for a tile that several warpgroups share
    wave_cycles: _Cycles = 1000  # between two waves of blocks
    persistent_cycles: _Cycles = 500  # to start a block that takes many tiles
    large_cluster_share: Annotated[_Rate, Field(le=1)] = 0.9  # of the multiprocessors that clusters of 4 can use

    def products_per_cycle(self, unit: str) -> float:
        return float(getattr(self, f"{unit}_products_per_cycle"))


class CudaTarget(Schema):
    format: Literal[1]
    kind: Literal["cuda"]
    compute_capability: int = Field(ge=75)
    flags: list[str]
    runs_on_later: bool  # the flags embed PTX that later GPUs can compile
    matrix_unit: Literal["mma", "wgmma"]
    dependent_launch: bool = False
    cutlass: bool = False  # whether tuning tries its kernels too; options.cutlass sets this
    shared_memory_bytes: int = Field(ge=64 * 1024)  # the most that one block can have
    multiprocessors: int = Field(ge=1)  # of a typical card; this only guides the choice of tiles
    costs: Costs = Field(default_factory=Costs)

    def runs_on(self, capability: int) -> bool:
        return capability == self.compute_capability or (capability > self.compute_capability and self.runs_on_later)

    @property
    def uses_ptx(self) -> bool:
        """Whether the driver compiles the kernels on some GPU. Flags that name no sm_ give no machine code."""
        return self.runs_on_later or not any("sm_" in flag for flag in self.flags)


class RocmTarget(Schema):
    format: Literal[1]
    kind: Literal["rocm"]
    architecture: str = Field(pattern=r"^gfx[0-9a-f]{3}$")  # one with MFMA
    flags: list[str]
    wave_width: Literal[64]
    shared_memory_bytes: int = Field(ge=64 * 1024)  # LDS
    multiprocessors: int = Field(ge=1)
    costs: Costs = Field(default_factory=Costs)


AUTOMATIC = ("auto", "cpu", "cuda", "rocm")  # names that mean the best that this machine runs
GpuTarget = CudaTarget | RocmTarget
Target = CpuTarget | GpuTarget
_KINDS: dict[str, type[Target]] = {"cpu": CpuTarget, "cuda": CudaTarget, "rocm": RocmTarget}


def with_cutlass(target: Target) -> Target:
    return target.model_copy(update={"cutlass": True}) if isinstance(target, CudaTarget) else target


def builtin_targets() -> dict[str, Path]:
    """Within each family, from the oldest machine to the newest."""
    paths = {path.stem.replace("-", ":", 1): path for path in data_folder("targets").glob("*.yaml")}
    return {name: paths[name] for name in sorted(paths, key=age_of)}


def family_of(kind: str) -> list[str]:
    """The names of the built-in targets of one kind, such as `cuda`."""
    return [name for name in builtin_targets() if name.startswith(f"{kind}:")]


def age_of(name: str) -> tuple[str, int, str]:
    """A key that sorts a family's names from the oldest to the newest, so that sm_100 follows sm_90."""
    return name.partition(":")[0], capability_in(name) or 0, name


def capability_in(name: str) -> int | None:
    return int(found[1]) if (found := re.fullmatch(r"cuda:sm_(\d{1,4})", name)) else None


def canonical_name(text: str) -> str:
    """The usual spellings of a built-in target, such as `SM80` for `cuda:sm_80`."""
    name = re.sub(r"\s*:\s*", ":", text.strip().lower())
    name = re.sub(r"^(cuda[-:_ ])?sm[-_]?(\d+)[af]?$", r"cuda:sm_\2", name)
    name = re.sub(r"^((rocm|hip)[-:_ ])?gfx(?=[0-9a-f]+$)", "rocm:gfx", name)
    name = re.sub(r"^(cpu[-:_ ])?(aarch64|arm64)$", "cpu:aarch64", name)
    return re.sub(r"^(cpu[-:_ ])?x86[-_]64[-_]v", "cpu:x86-64-v", name)


def unknown_target(text: str) -> str:
    name = canonical_name(text)
    if "," in name:
        hint = "; give each target by itself, or join them with + for one library"
    elif (capability := capability_in(name)) is not None:
        hint = _nvidia_advice(capability)
    elif name.startswith("cuda:"):
        hint = f"; NVIDIA's targets are named for the compute capability, and are {', '.join(family_of('cuda'))}"
    elif name.startswith("rocm:gfx"):
        hint = f"; an AMD GPU runs only its own target, and those are {', '.join(family_of('rocm'))}"
    else:
        hint = suggestion("cuda" if name == "gpu" else name, [*builtin_targets(), *AUTOMATIC])
    return f"unknown target '{text:.80}'{hint}"


def _nvidia_advice(capability: int) -> str:
    """A similar name is of no use, since its code may not run on that GPU."""
    targets = {name: x for name, path in builtin_targets().items() if isinstance(x := read_target(path), CudaTarget)}
    running = [name for name, target in targets.items() if target.runs_on(capability)]
    return f"; {running[-1]} runs on that GPU" if running else f"; the oldest is {next(iter(targets))}"


def read_target(path: Path) -> Target:
    document = Document.read(path)
    kind = document.data.get("kind") if isinstance(document.data, dict) else None
    if not isinstance(kind, str) or kind not in _KINDS:
        raise document.error([(("kind",), f"expected one of: {', '.join(_KINDS)}")])
    return document.validate(_KINDS[kind])
