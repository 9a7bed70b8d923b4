"""Programs that look inside what was built."""

import os
import subprocess
import sysconfig
from pathlib import Path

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
