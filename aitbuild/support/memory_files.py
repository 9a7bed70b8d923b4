"""Files that live in memory alone, and paths by which other code can open them."""

import ctypes
import os

_MFD_CLOEXEC = 1
_LONGEST_NAME = 200


def create_memory_file(name: str) -> int:
    """Returns its descriptor. It calls the C library, since not every build of Python has os.memfd_create."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(os.fsencode(name)[:_LONGEST_NAME], _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(os.strerror(ctypes.get_errno()))
    return descriptor


def descriptors_folder() -> str:
    """It has this process's number, so that a child process or a debugger finds the same files in it."""
    return f"/proc/{os.readlink('/proc/self')}/fd"
