"""What this machine can run, and which target a name means here."""

import contextlib
import ctypes
import glob
import json
import os
import platform
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from aitbuild.engine.cache import Cache
from aitbuild.engine.digests import digest_text
from aitbuild.manifest.consistency import resolve
from aitbuild.manifest.document import suggestion
from aitbuild.manifest.target import (
    AUTOMATIC,
    CpuTarget,
    RocmTarget,
    Target,
    age_of,
    builtin_targets,
    canonical_name,
    family_of,
    read_target,
    unknown_target,
)
from aitbuild.support.children import call_in_child
from aitbuild.support.errors import Error, UsageError
from aitbuild.support.files import write_text
from aitbuild.support.stamps import current_stamp
from aitbuild.toolchain.compilers import find_hipcc, find_nvcc, is_too_new_for_nvcc
from aitbuild.toolchain.gpu_probe import amd_architectures, compute_capability

# Of the CPU features whose names in GCC and in /proc/cpuinfo differ by more than punctuation.
_LINUX_NAMES = {
    "3dnowp": "3dnowext",
    "bmi": "bmi1",
    "cmpxchg8b": "cx8",
    "cmpxchg16b": "cx16",
    "fxsave": "fxsr",
    "lzcnt": "abm",
    "osxsave": "xsave",
    "pclmul": "pclmulqdq",
    "prfchw": "3dnowprefetch",
    "rdrnd": "rdrand",
    "sha": "sha_ni",
    "shstk": "user_shstk",
    "sse3": "pni",
}


@dataclass(frozen=True)
class NamedTarget:
    name: str
    spec: Target  # of several, the oldest
    file: Path | None = None  # a user's own
    members: tuple["NamedTarget", ...] = ()  # where one library holds several, from the oldest to the newest
    chosen_as: str | None = None  # the built-in one that `cpu` stands for
    unused_gpu: str | None = field(default=None, compare=False)  # why `auto` did not take this machine's GPU

    @property
    def exact_name(self) -> str:
        return self.chosen_as or self.name

    @property
    def folder_name(self) -> str:
        return self.name.replace(":", "-")

    @property
    def variants(self) -> tuple["NamedTarget", ...]:
        return self.members or (self,)

    @property
    def obstacle(self) -> str | None:
        reasons = [obstacle(variant.spec) for variant in self.variants]
        return reasons[0] if all(reasons) else None

    def require_runnable(self, command: str, via: Sequence[str]) -> None:
        if not via and (reason := self.obstacle):
            raise Error(f"cannot {command} {self.name} here: {reason}; --via reaches another machine")


def resolve_target(text: str, folder: Path) -> NamedTarget:
    """`text` is a built-in target, `cpu`, `auto`, the path of a target file, or built-in ones joined by `+`."""
    name, builtin = canonical_name(text), builtin_targets()
    if name in builtin:
        return NamedTarget(name, read_target(builtin[name]))
    if name in ("auto", "cuda") and find_nvcc() and (gpu := _best("cuda")):
        return gpu
    if name in ("auto", "rocm") and find_hipcc() and (gpu := _best("rocm")):
        return gpu
    unused_gpu = _why_no_gpu(name) if name in AUTOMATIC else None
    if name in ("auto", "cpu") and (cpu := _best("cpu")):
        return NamedTarget("cpu", cpu.spec, chosen_as=cpu.name, unused_gpu=unused_gpu)
    if name in AUTOMATIC:
        cause = unused_gpu or f"no built-in {name} target runs on this machine"
        raise UsageError(f"{cause}; name one of: {', '.join(family_of(name) or builtin)}")
    path = resolve(folder, text)
    if path.suffix in (".yaml", ".yml") or os.path.isfile(path):
        return NamedTarget(path.stem, read_target(path), path.absolute())
    if "+" in name:
        return _joined(name)
    raise UsageError(unknown_target(text))


def _joined(text: str) -> NamedTarget:
    """A later member may leave out what it shares with the first, as in cpu:x86-64-v2+v3."""
    builtin, (first, *others) = builtin_targets(), text.split("+")
    stem = re.sub(r"(v\d|sm_\d+|gfx\w+)$", "", first := canonical_name(first))
    later = (stem + name if stem + name in builtin else canonical_name(name) for name in others)
    names = sorted({first, *later}, key=age_of)
    for name in names:
        if name not in builtin:
            raise UsageError(f"'{name}' in '{text}' is no built-in target{suggestion(name, builtin)}")
        if not name.startswith(stem):
            raise UsageError(f"one library cannot hold both {first} and {name}; list them as two targets")
    specs = [read_target(builtin[name]) for name in names]
    if widths := [spec.panel_width for spec in specs if isinstance(spec, CpuTarget)]:
        specs = [spec.model_copy(update={"least_panel_width": max(widths)}) for spec in specs]
    members = tuple(map(NamedTarget, names, specs)) if len(names) > 1 else ()
    return NamedTarget(stem + "+".join(name.removeprefix(stem) for name in names), specs[0], None, members)


def obstacle(target: Target) -> str | None:
    """Why this machine cannot run the target, if it cannot."""
    if isinstance(target, CpuTarget):
        if target.machine != platform.machine():
            return f"this machine is {platform.machine()}, not {target.machine}"
        lacking = [feature for feature in target.features if not _cpu_has(feature)]
        return f"this CPU lacks {lacking[0]}" if lacking else None
    if isinstance(target, RocmTarget):
        if not (architectures := amd_architectures()):
            return "this machine has no AMD GPU"
        return None if architectures[0] == target.architecture else f"this machine's GPU is {architectures[0]}"
    found = _gpu_capability()
    if found is None:
        return "this machine has no NVIDIA GPU"
    return None if target.runs_on(found) else f"this machine's GPU is sm_{found}"


def _best(kind: str) -> NamedTarget | None:
    """The newest that runs here, and that this machine's compiler knows."""
    paths = builtin_targets()
    targets = (NamedTarget(name, read_target(paths[name])) for name in reversed(family_of(kind)))
    return next((x for x in targets if obstacle(x.spec) is None and not is_too_new_for_nvcc(x.spec)), None)


def _why_no_gpu(name: str) -> str | None:
    """For a name that could have meant this machine's GPU, if it has one."""
    if name in ("auto", "cuda") and (capability := _gpu_capability()):
        gpu, compiler, is_found = f"sm_{capability}", "nvcc", find_nvcc()
    elif name in ("auto", "rocm") and (architectures := amd_architectures()):
        gpu, compiler, is_found = architectures[0], "hipcc", find_hipcc()
    else:
        return None
    return f"this machine's GPU is {gpu}, and " + ("no target runs on it" if is_found else f"{compiler} was not found")


def _cpu_has(feature: str) -> bool:
    flags = _cpu_flags()
    return feature.replace(".", "") in {flag.replace("_", "") for flag in flags} or _LINUX_NAMES.get(feature) in flags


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
    # Starting the driver takes longer than a whole build with nothing to do, so its answer is kept.
    memo, circumstances = Cache.at(None).gpu_memo, _gpu_circumstances()
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        return int(json.loads(memo.read_bytes())[circumstances])
    # Starting it here would stop the caller's process from forking CUDA users.
    found = call_in_child(compute_capability, doing="looking for a GPU")
    if found:
        with contextlib.suppress(OSError):
            write_text(memo, json.dumps({circumstances: found}))
    return found


def _gpu_circumstances() -> str:
    """A digest of all that decides which GPU comes first: the boot, the user, the device files and the variables."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text()
    devices = [(path, current_stamp(path)) for path in sorted(glob.glob("/dev/nvidia*"))]
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("CUDA_", "LD_", "NVIDIA_")))
    return digest_text(repr([boot, os.getuid(), devices, variables]))
