"""Finds the programs that do not go through the preloaded library."""

import contextlib
import os
from collections.abc import Container, Iterable, Iterator

_GO_NOTE = b"\4\0\0\0Go\0\0"  # the type and the owner of the build ID, near the start of every Go program
_START_BYTES = 1 << 13


def unobserved_programs(executed: Iterable[str], started: Container[str]) -> Iterator[str]:
    """A static program never loads the library, and a Go program makes its own system calls.

    ldconfig is static, and ctypes runs it only to find a library, which is observed when it is loaded.
    """
    for path in executed:
        if os.path.basename(path) not in ("ldconfig", "ldconfig.real") and (path not in started or _is_go(path)):
            yield path


def _is_go(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return _GO_NOTE in file.read(_START_BYTES)
    return False
