"""Finding the compilers, knowing when they change, and their command lines."""

import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from aitbuild.errors import Error
from aitbuild.manifest.target import CpuTarget, CudaTarget, Target

Command = tuple[str, ...]

_COMMON = ("-std=c++17", "-Istatic")
_OBJECT = ("-fPIC", "-fvisibility=hidden")
# None of these changes a result: they let loops with comparisons and square roots vectorise.
_VECTORISING = (
    "-O3",
    "-fopenmp-simd",
    "-fno-math-errno",
    "-fno-trapping-math",
    "-ffp-contract=fast",
    "-fno-exceptions",
)
_VARIABLES = (
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
)


@dataclass(frozen=True)
class Compiler:
    command: Command
    description: str  # what it says that it would run; a wrapper script cannot hide a change from this
    programs: tuple[Path, ...]  # and those programs, with the libraries that it links in


@dataclass(frozen=True)
class Toolchain:
    target: Target
    cxx: Compiler
    nvcc: Compiler | None = None
    cuda_flags: Command = ()  # for the host compiler to find the toolkit's headers
    cuda_libraries: Command = ()

    def compilers(self) -> dict[str, Compiler]:
        return {"the C++ compiler": self.cxx} | ({"nvcc": self.nvcc} if self.nvcc else {})

    def kernel_command(self, source: str) -> Command:
        target = self.target
        if isinstance(target, CpuTarget):
            tile = {
                "VECTOR_BYTES": target.vector_bytes,
                "TILE_ROWS": target.tile_rows,
                "TILE_VECTORS": target.tile_vectors,
            }
            macros = (f"-DAIT_{name}={value}" for name, value in tile.items())
            return (*self.cxx.command, *_COMMON, *_OBJECT, *_VECTORISING, *target.flags, *macros, "-c", source)
        assert self.nvcc is not None
        return (
            *self.nvcc.command,
            *(*_COMMON, "-O2", *target.flags, f"-DAIT_DEPENDENT_LAUNCH={int(target.dependent_launch)}"),
            *(f"-Xcompiler={flag}" for flag in _OBJECT),
            f"--frandom-seed={Path(source).stem}",  # the same object every time
            *("-diag-suppress=177", "-c", source),
        )

    def host_command(self, source: str) -> Command:
        return (*self.cxx.command, *_COMMON, *_OBJECT, "-O1", *self.cuda_flags, "-c", source)

    def link_command(self, name: str, objects: Iterable[str]) -> Command:
        options = (
            f"-soname,lib{name}.so",
            "--version-script,sources/exports.map",
            "--build-id=none",
            "-z,defs",
            "-z,noexecstack",
        )
        return (
            *self.cxx.command,
            "-shared",
            *objects,
            *self.cuda_libraries,
            "-pthread",
            *(f"-Wl,{x}" for x in options),
        )

    def binutil(self, name: str) -> str:
        return _ask((*self.cxx.command, f"-print-prog-name={name}")).strip()


def find_toolchain(target: Target) -> Toolchain:
    foreign = isinstance(target, CpuTarget) and target.machine != platform.machine()
    default = f"{target.machine}-linux-gnu-g++" if isinstance(target, CpuTarget) and foreign else "c++"
    cxx = _find_cxx(tuple(shlex.split(os.environ.get("CXX") or default)), _environment())
    if not isinstance(target, CudaTarget):
        return Toolchain(target, cxx)
    if (nvcc := find_nvcc()) is None:
        raise Error("nvcc was not found: install the CUDA toolkit (12.5 or later), and put it on PATH or set CUDA_HOME")
    command = (nvcc, *([f"-ccbin={cxx.command[0]}"] if os.environ.get("CXX") and len(cxx.command) == 1 else []))
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", _ask((*command, "--dryrun", "-x", "cu", "-E", os.devnull)), re.M))
    includes, libraries = (tuple(shlex.split(settings.get(key, ""))) for key in ("INCLUDES", "LIBRARIES"))
    here = Path(settings.get("_HERE_", Path(nvcc).parent))
    folders = [Path(flag[2:]) for flag in libraries if flag.startswith("-L")] + [here.parent / "lib"]
    programs = [Path(nvcc), here / "nvcc", here / "ptxas", Path(settings.get("CICC_PATH", here)) / "cicc"]
    programs += (folder / "libcudart_static.a" for folder in folders)
    compiler = Compiler(command, _ask((*command, "--version")), tuple(programs))
    return Toolchain(target, cxx, compiler, includes, (*(f"-L{x}" for x in folders), "-lcudart_static", "-ldl", "-lrt"))


def find_nvcc() -> str | None:
    if home := os.environ.get("CUDA_HOME"):
        return shutil.which(Path(home, "bin", "nvcc").absolute().as_posix())
    return shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc")


def launcher() -> Command:
    return tuple(shlex.split(os.environ.get("AITBUILD_LAUNCHER", "")))


def _environment() -> str:
    return "".join(f"{name}={os.environ.get(name, '')}\n" for name in _VARIABLES)


def _find_cxx(command: Command, environment: str) -> Compiler:
    found = shutil.which(command[0])
    if found is None:
        raise Error(f"the C++ compiler '{command[0]}' was not found: install g++ 11 or later, or set CXX")
    command = (os.path.abspath(found) if os.sep in command[0] else command[0], *command[1:])
    description = _ask((*command, "-###", "-pipe", "-x", "c++", "-c", os.devnull, "-o", os.devnull))
    names = [
        found,
        *(shlex.split(line)[0] for line in description.splitlines() if line.startswith(" ") and line.strip()),
    ]
    names.append(_ask((*command, "-print-prog-name=ld")).strip())
    return Compiler(command, description + environment, tuple(Path(path) for path in map(shutil.which, names) if path))


def _ask(command: Command) -> str:
    try:
        answer = subprocess.run(command, capture_output=True, cwd="/", env=os.environ | {"LC_ALL": "C"}, check=False)
    except OSError as error:
        raise Error(f"cannot run {command[0]}: {error.strerror}") from None
    text = (answer.stdout + answer.stderr).decode(errors="replace")
    if answer.returncode:
        raise Error(f"{shlex.join(command)} failed:\n{text}".strip())
    return text
