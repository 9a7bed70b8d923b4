"""Compiles the observer for this machine, and gives a child process the variables that preload it."""

import contextlib
import os
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from aitbuild.engine.observer import log
from aitbuild.support.files import data_folder
from aitbuild.support.memory_files import create_memory_file, descriptors_folder


@dataclass(frozen=True)
class Observer:
    variables: dict[str, str]
    _log: IO[bytes]

    def records(self) -> list[log.Record]:
        self._log.seek(0)
        return list(log.parse(self._log.read()))


@contextlib.contextmanager
def observing() -> Iterator[Observer]:
    """With no compiler for this machine, the log will have no record of a program's start.

    Both files are in memory. So a full disk loses no record, and no folder's name has to suit LD_PRELOAD.
    """
    with open(create_memory_file("log"), "r+b") as records, open(create_memory_file("observer"), "wb") as library:
        variables = {log.VARIABLE: _path_of(records)}
        if code := _compile():
            library.write(code)
            library.flush()
            variables["LD_PRELOAD"] = f"{os.environ.get('LD_PRELOAD', '')} {_path_of(library)}".strip()
            # A program with AddressSanitizer would refuse to start behind a preloaded library.
            variables["ASAN_OPTIONS"] = f"verify_asan_link_order=0:{os.environ.get('ASAN_OPTIONS', '')}"
        yield Observer(variables, records)


def _path_of(file: IO[bytes]) -> str:
    return f"{descriptors_folder()}/{file.fileno()}"


def _compile() -> bytes | None:
    """CXX is the last choice, since it may be for another machine."""
    source = data_folder("static") / "observer/observer.c"
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "observer.so")
        arguments = ["-w", "-shared", "-fPIC", "-x", "c", str(source), "-o", str(output), "-ldl"]
        for compiler in filter(None, ("cc", "c++", os.environ.get("CXX"))):
            with contextlib.suppress(OSError, subprocess.CalledProcessError):
                subprocess.run([*shlex.split(compiler), *arguments], capture_output=True, check=True)
                return output.read_bytes()
    return None
