"""Programs that look inside what was built."""

import functools
import os
import re
import subprocess
import sysconfig
from pathlib import Path

from aitbuild.toolchain.compilers import find_toolchain
from aitbuild.toolchain.machine import resolve_target
from tests.support.building import ROOT


def disassemble(path):
    """With the cuobjdump from NVIDIA's wheels, or else the one on PATH."""
    folders = [str(folder) for folder in Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")]
    environment = os.environ | {"PATH": os.pathsep.join([*folders, os.environ["PATH"]])}
    return subprocess.check_output(["cuobjdump", "--dump-sass", path], text=True, env=environment)


def global_symbols(path):
    table = ["--dynamic"] if path.suffix == ".so" else []
    listing = subprocess.check_output(["nm", *table, "--defined-only", "--extern-only", path], text=True)
    return {line.split()[2] for line in listing.splitlines() if len(line.split()) == 3}


def compile_example(source, artifact, folder):
    library, compiler = artifact.library.parent, ["cc", "-std=c99"] if source.endswith(".c") else ["c++", "-std=c++17"]
    command = [*compiler, "-pedantic", "-Wall", "-Wextra", "-Werror", ROOT / "examples" / source]
    command += [f"-I{artifact.header.parent}", f"-L{library}", f"-Wl,-rpath,{library}", f"-l{artifact.name}"]
    subprocess.run([*command, "-o", folder / "example"], check=True)
    return folder / "example"


def amd_kernels(built):
    """For each kernel of a ROCm library: its skeleton, its code, and the numbers in its metadata."""
    for name in built.plan.kernels:
        bundle, code = (built.work / f"{name}.{suffix}" for suffix in ("bundle", "code"))
        source = built.work / "objects" / f"{name}.o"
        subprocess.run(["objcopy", "-O", "binary", "--only-section=.hip_fatbin", source, bundle], check=True)
        architecture = built.plan.metadata["target"].partition(":")[2]
        wanted = (f"--targets=hipv4-amdgcn-amd-amdhsa--{architecture}", f"--input={bundle}", f"--output={code}")
        _llvm("clang-offload-bundler", "--unbundle", "--type=o", *wanted)
        listing = _llvm("llvm-objdump", "-d", f"--mcpu={architecture}", code)
        bodies = dict(re.findall(r"^\w+ <(_Z\w+)>:\n(.*?)(?=^\w+ <_Z|\Z)", listing, re.M | re.S))
        for notes in re.split(r"^  - \.(?=agpr|args)", _llvm("llvm-readelf", "--notes", code), flags=re.M)[1:]:
            symbol = re.search(r"\.name: +(_Z\w+)", notes)[1]
            numbers = {key: int(value) for key, value in re.findall(r"^    \.(\w+): +(\d+)$", notes, re.M)}
            yield re.search(r"\d([a-z_]+)_kernel", symbol)[1], bodies[symbol], numbers


@functools.cache
def _clang():
    return Path(find_toolchain(resolve_target("rocm:gfx908", Path()).spec).gpu_compiler.command[0]).resolve()


def _llvm(program, *arguments):
    """From the release that hipcc uses."""
    return subprocess.check_output([_clang().with_name(program), *arguments], text=True)
