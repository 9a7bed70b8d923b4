"""Finding the compilers, knowing when they change, and their command lines."""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from aitbuild.manifest.target import CpuTarget, CudaTarget, RocmTarget, Target
from aitbuild.support.errors import Error

Command = tuple[str, ...]
Release = tuple[int, int]

OLDEST_CUDA: Release = (12, 6)
_FIRST_CUDA_WITH_SEED: Release = (12, 9)
_FIRST_BLACKWELL, _FIRST_CUDA_WITH_BLACKWELL = 100, (12, 8)
_CUDA_WANTED = "install the CUDA toolkit ({}.{} or later), and put it on PATH or set CUDA_HOME".format(*OLDEST_CUDA)
_COMMON = ("-std=c++17", "-Istatic")
_OBJECT = ("-fPIC", "-fvisibility=hidden")
# None of these changes a result: they let loops with comparisons and square roots vectorise.
_VECTORISING = ("-O3", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-fno-exceptions")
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


class Flags(NamedTuple):
    """The manifest's own, which follow ours."""

    cxx: Command = ()
    gpu: Command = ()
    link: Command = ()


@dataclass(frozen=True)
class Toolchain:
    target: Target
    cxx: Compiler
    gpu_compiler: Compiler | None = None
    gpu_flags: Command = ()  # for the host compiler to find the toolkit's headers
    gpu_libraries: Command = ()
    extra: Flags = field(default_factory=Flags)
    cuda_release: Release = OLDEST_CUDA

    def compilers(self) -> dict[str, Compiler]:
        name = "hipcc" if self.target.kind == "rocm" else "nvcc"
        return {"the C++ compiler": self.cxx} | ({name: self.gpu_compiler} if self.gpu_compiler else {})

    def kernel_command(self, source: str) -> Command:
        target = self.target
        if isinstance(target, CpuTarget):
            tile = {
                "VECTOR_BYTES": target.vector_bytes,
                "TILE_ROWS": target.tile_rows,
                "TILE_VECTORS": target.tile_vectors,
                "PANEL": target.panel_width,
            }
            macros = (f"-DAIT_{name}={value}" for name, value in tile.items())
            # A generated kernel may compute a value in two places, and both must round alike.
            contraction = "-ffp-contract=fast" if source.startswith("static/") else "-ffp-contract=off"
            flags = (*_COMMON, *_OBJECT, *_VECTORISING, contraction, *target.flags, *macros, *self.extra.cxx)
            return (*self.cxx.command, *flags, "-c", source)
        assert self.gpu_compiler is not None
        if isinstance(target, RocmTarget):
            return (
                *(*self.gpu_compiler.command, *_COMMON, *_OBJECT, *self.gpu_flags, *target.flags),
                *(f"-DAIT_WAVE={target.wave_width}", f"-DAIT_SHARED_BYTES={target.shared_memory_bytes}"),
                f"-cuid={Path(source).stem}",  # the same object every time
                *("-Wno-bitwise-conditional-parentheses", *self.extra.gpu, "-x", "hip", "-c", source),
            )
        # The seed gives the same object every time.
        seed = [f"--frandom-seed={Path(source).stem}"] if self.cuda_release >= _FIRST_CUDA_WITH_SEED else []
        return (
            *self.gpu_compiler.command,
            *(*_COMMON, "-O2", *target.flags, f"-DAIT_DEPENDENT_LAUNCH={int(target.dependent_launch)}"),
            *(f"-Xcompiler={flag}" for flag in _OBJECT),
            *seed,
            *("-diag-suppress=177", *self.extra.gpu, "-c", source),
        )

    def host_command(self, source: str) -> Command:
        return (*self.cxx.command, *_COMMON, *_OBJECT, "-O1", *self.gpu_flags, *self.extra.cxx, "-c", source)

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
            *self.gpu_libraries,
            "-pthread",
            *(f"-Wl,{x}" for x in options),
            *self.extra.link,
        )

    def program_command(self, files: Iterable[str]) -> Command:
        """It finds the shared library in a prefix and in the work folder, whatever LD_LIBRARY_PATH says."""
        options = ("-rpath,$ORIGIN/../lib:$ORIGIN", "--disable-new-dtags", "--build-id=none", "-z,noexecstack")
        libraries = ("-pthread", "-Wl,--as-needed", "-ldl", "-lrt")
        return (*self.cxx.command, *files, *libraries, *(f"-Wl,{x}" for x in options), *self.extra.link)

    @property
    def runtime_libraries(self) -> Command:
        """What a program that links the static library needs of the GPU's vendor. CUDA's runtime is inside it."""
        return self.gpu_libraries if self.target.kind == "rocm" else ()

    def binutil(self, name: str) -> str:
        return _ask((*self.cxx.command, f"-print-prog-name={name}")).strip()


def find_toolchain(target: Target) -> Toolchain:
    foreign = isinstance(target, CpuTarget) and target.machine != platform.machine()
    default = f"{target.machine}-linux-gnu-g++" if isinstance(target, CpuTarget) and foreign else "c++"
    cxx = _find_cxx(tuple(shlex.split(os.environ.get("CXX") or default)), _environment())
    if isinstance(target, CpuTarget):
        return Toolchain(target, cxx)
    return _find_cuda(target, cxx) if isinstance(target, CudaTarget) else _find_rocm(target, cxx)


def _find_cuda(target: CudaTarget, cxx: Compiler) -> Toolchain:
    if (nvcc := find_nvcc()) is None:
        raise Error(f"nvcc was not found: {_CUDA_WANTED}")
    description = _ask((nvcc, "--version"))
    if (release := _release_in(description)) is None:
        raise Error(f"{nvcc} did not say which release it is: {_CUDA_WANTED}")
    stated = "{} is release {}.{}".format(nvcc, *release)
    if release < OLDEST_CUDA:
        raise Error(f"{stated}, which is too old: {_CUDA_WANTED}")
    if is_too_new_for_nvcc(target):
        advice = "upgrade it, or build cuda:sm_89, which runs there through its PTX"
        raise Error(f"{stated}, and sm_{target.compute_capability} needs 12.8 or later; {advice}")
    command = (nvcc, *([f"-ccbin={cxx.command[0]}"] if os.environ.get("CXX") and len(cxx.command) == 1 else []))
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", _ask((*command, "--dryrun", "-x", "cu", "-E", os.devnull)), re.M))
    includes, libraries = (tuple(shlex.split(settings.get(key, ""))) for key in ("INCLUDES", "LIBRARIES"))
    here = Path(settings.get("_HERE_", Path(nvcc).parent))
    folders = [Path(flag[2:]) for flag in libraries if flag.startswith("-L")] + [here.parent / "lib"]
    programs = [Path(nvcc), here / "nvcc", here / "ptxas", Path(settings.get("CICC_PATH", here)) / "cicc"]
    programs += (folder / "libcudart_static.a" for folder in folders)
    if target.cutlass:
        headers = _find_cutlass()
        command += ("-isystem", str(headers), "--expt-relaxed-constexpr", "-DNDEBUG")
        programs.append(headers / "cutlass/version.h")
    compiler = Compiler(command, description, tuple(programs))
    linked = (*(f"-L{x}" for x in folders), "-lcudart_static", "-ldl", "-lrt")
    return Toolchain(target, cxx, compiler, includes, linked, cuda_release=release)


def is_too_new_for_nvcc(target: Target) -> bool:
    if not isinstance(target, CudaTarget) or target.compute_capability < _FIRST_BLACKWELL or not (nvcc := find_nvcc()):
        return False
    return (_release_in(_ask((nvcc, "--version"))) or OLDEST_CUDA) < _FIRST_CUDA_WITH_BLACKWELL


def _release_in(description: str) -> Release | None:
    return (int(x[1]), int(x[2])) if (x := re.search(r"release (\d+)\.(\d+)", description)) else None


def _find_cutlass() -> Path:
    package = importlib.util.find_spec("cutlass_library")
    if package is None or package.origin is None:
        raise Error("options.cutlass needs CUTLASS's headers: pip install 'aitbuild[cutlass]'")
    return Path(package.origin).parent / "source/include"


def _find_rocm(target: RocmTarget, cxx: Compiler) -> Toolchain:
    """hipcc is only asked what it would run. It would hand the work to an nvcc on this machine, unless told not to."""
    if (hipcc := find_hipcc()) is None:
        raise Error(
            "hipcc was not found: install ROCm 5.2 or later and set ROCM_PATH, "
            "or install Debian's hipcc, libamdhip64-dev and rocm-device-libs"
        )
    question = ("-###", "-c", "-x", "hip", os.devnull)
    architecture = f"--offload-arch={target.architecture}"
    try:
        answer = _ask((hipcc, architecture, *question), HIP_PLATFORM="amd", HIPCC_VERBOSE="1")
    except Error as error:
        if "invalid target ID" not in str(error):
            raise
        raise Error(f"{hipcc} does not know {target.architecture}: install a later ROCm, and set ROCM_PATH") from None
    if (line := re.search(r"^hipcc-cmd:(.*)", answer, re.M)) is None:
        raise Error(f"{hipcc} did not say which compiler it runs:\n{answer[:1000]}".strip())
    command = tuple(word for word in shlex.split(line[1]) if word not in question)
    root = Path(hipcc).resolve().parent.parent
    runtimes = [path for pattern in ("lib/libamdhip64.so", "lib*/*/libamdhip64.so") for path in root.glob(pattern)]
    own_folder = (f"-L{root}/lib", f"-Wl,-rpath,{root}/lib") if (root / "lib/libamdhip64.so").exists() else ()
    programs = (Path(path) for path in re.findall(r'"(/[^"]+)"', answer))  # clang, lld and the device libraries
    lasting = (path for path in programs if path.is_file())
    version = root / "include/hip/hip_version.h"
    compiler = Compiler(command, _ask((command[0], "--version")), tuple(dict.fromkeys([*lasting, *runtimes, version])))
    return Toolchain(
        target, cxx, compiler, ("-D__HIP_PLATFORM_AMD__", f"-I{root}/include"), (*own_folder, "-lamdhip64")
    )


def find_hipcc() -> str | None:
    if root := os.environ.get("ROCM_PATH"):
        return shutil.which(Path(root, "bin", "hipcc").absolute().as_posix())
    return shutil.which("hipcc") or shutil.which("/opt/rocm/bin/hipcc")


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
        cross = re.fullmatch(r"(\w+)-linux-gnu-g\+\+", command[0])
        package = f"Debian's g++-{cross[1].replace('_', '-')}-linux-gnu" if cross else "g++ 11 or later"
        raise Error(f"the C++ compiler '{command[0]}' was not found: install {package}, or set CXX")
    command = (os.path.abspath(found) if os.sep in command[0] else command[0], *command[1:])
    description = _describe_cxx(command)
    names = [
        found,
        *(shlex.split(line)[0] for line in description.splitlines() if line.startswith(" ") and line.strip()),
    ]
    names.append(_ask((*command, "-print-prog-name=ld")).strip())
    return Compiler(command, description + environment, tuple(Path(path) for path in map(shutil.which, names) if path))


def _describe_cxx(command: Command) -> str:
    """What it would run. The output is a scratch file, since a compiler cache replaces it, even if it is /dev/null."""
    with tempfile.TemporaryDirectory() as name:
        scratch = os.path.realpath(name)
        Path(scratch, "empty.o").touch()
        question = ("-###", "-pipe", "-x", "c++", "-c", os.devnull, "-o", "empty.o")
        return _ask((*command, *question), scratch).replace(scratch, ".")


def _ask(command: Command, folder: str = "/", **variables: str) -> str:
    environment = os.environ | {"LC_ALL": "C", "MAKEFLAGS": ""} | variables  # gcc would quote make's job slots
    try:
        answer = subprocess.run(command, capture_output=True, cwd=folder, env=environment, check=False)
    except OSError as error:
        raise Error(f"cannot run {command[0]}: {error.strerror}") from None
    text = (answer.stdout + answer.stderr).decode(errors="replace")
    if answer.returncode:
        raise Error(f"{shlex.join(command)} failed:\n{text}".strip())
    return text
