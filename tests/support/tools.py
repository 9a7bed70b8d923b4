"""Programs that look inside what was built."""

import os
import subprocess
import sysconfig
from pathlib import Path


def disassemble(path):
    """With the cuobjdump from NVIDIA's wheels, or else the one on PATH."""
    folders = [str(folder) for folder in Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")]
    environment = os.environ | {"PATH": os.pathsep.join([*folders, os.environ["PATH"]])}
    return subprocess.check_output(["cuobjdump", "--dump-sass", path], text=True, env=environment)


def global_symbols(path):
    table = ["--dynamic"] if path.suffix == ".so" else []
    listing = subprocess.check_output(["nm", *table, "--defined-only", "--extern-only", path], text=True)
    return {line.split()[2] for line in listing.splitlines() if len(line.split()) == 3}
