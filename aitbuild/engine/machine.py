"""What this machine can run, and which target a name means here."""

import ctypes
import platform
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from aitbuild.children import call_in_child
from aitbuild.engine.gpu_probe import amd_architectures
from aitbuild.engine.toolchain import find_hipcc, find_nvcc
from aitbuild.errors import UsageError
from aitbuild.manifest.document import suggestion
from aitbuild.manifest.target import CpuTarget, RocmTarget, Target, builtin_targets, canonical_name, read_target


@dataclass(frozen=True)
class NamedTarget:
    name: str
    spec: Target

    @property
    def folder_name(self) -> str:
        return self.name.replace(":", "-")


def resolve_target(text: str, folder: Path) -> NamedTarget:
    """`text` is a built-in target, `cpu`, `auto`, or the path of a target file."""
    name, builtin = canonical_name(text), builtin_targets()
    if name in builtin:
        return NamedTarget(name, read_target(builtin[name]))
    if name in ("auto", "cuda") and find_nvcc() and (gpu := _best("cuda")):
        return gpu
    if name in ("auto", "rocm") and find_hipcc() and (gpu := _best("rocm")):
        return gpu
    if name in ("auto", "cpu") and (cpu := _best("cpu")):
        return NamedTarget("cpu", cpu.spec)
    if name in ("auto", "cpu", "cuda", "rocm"):
        raise UsageError(f"no built-in {name} target runs on this machine; name one of: {', '.join(builtin)}")
    path = folder / Path(text).expanduser()
    if path.suffix in (".yaml", ".yml") or path.is_file():
        return NamedTarget(path.stem, read_target(path))
    raise UsageError(f"unknown target '{text}'{suggestion(name, [*builtin, 'cpu', 'auto'])}")


def obstacle(target: Target) -> str | None:
    """Why this machine cannot run the target, if it cannot."""
    if isinstance(target, CpuTarget):
        if target.machine != platform.machine():
            return f"this machine is {platform.machine()}, not {target.machine}"
        lacking = [feature for feature in target.features if feature.replace(".", "_") not in _cpu_flags()]
        return f"this CPU lacks {lacking[0]}" if lacking else None
    if isinstance(target, RocmTarget):
        if not (architectures := amd_architectures()):
            return "this machine has no AMD GPU"
        return None if architectures[0] == target.architecture else f"this machine's GPU is {architectures[0]}"
    found = _gpu_capability()
    if found is None:
        return "this machine has no NVIDIA GPU"
    runs = found == target.compute_capability or (found > target.compute_capability and target.runs_on_later)
    return None if runs else f"this machine's GPU is sm_{found}"


def _best(kind: str) -> NamedTarget | None:
    """Names sort from the oldest machine to the newest."""
    newest_first = (item for item in reversed(builtin_targets().items()) if item[0].startswith(f"{kind}:"))
    targets = (NamedTarget(name, read_target(path)) for name, path in newest_first)
    return next((target for target in targets if obstacle(target.spec) is None), None)


@cache
def _cpu_flags() -> set[str]:
    with open("/proc/cpuinfo") as lines:
        return set(next((line for line in lines if line.startswith(("flags", "Features"))), "").split())


@cache
def _gpu_capability() -> int | None:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    # Starting the driver here would stop the caller's process from forking CUDA users.
    found: int | None = call_in_child("aitbuild.engine.gpu_probe:compute_capability", doing="looking for a GPU")
    return found
