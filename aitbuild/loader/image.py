"""Loads a shared library from a private copy, so that its file may be replaced or written over at any time.

Writing over a loaded library crashes the process at its next call, at its next dlopen, or at its exit.
Embedded weights may be many gigabytes, so they are not copied: they are mapped from the file itself.
"""

import ctypes
import mmap
import os
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import BinaryIO

from aitbuild.loader import elf
from aitbuild.support.memory_files import create_memory_file, descriptors_folder

_MAP_FIXED = 0x10


class _Place(ctypes.Structure):
    """dladdr's answer."""

    _fields_ = (("file", c_char_p), ("base", c_void_p), ("symbol", c_char_p), ("address", c_void_p))


_libc = ctypes.CDLL(None, use_errno=True)
_libc.dlclose.argtypes = (c_void_p,)
_libc.mmap.argtypes, _libc.mmap.restype = (c_void_p, c_size_t, c_int, c_int, c_int, c_int64), c_void_p


class Image:
    """`symbol` is any of the library's functions. A failure is an OSError."""

    def __init__(self, path: Path, file: BinaryIO, symbol: str) -> None:
        self._copy = create_memory_file(path.name)
        try:
            weights = elf.weight_pages(path, file)
            _copy_around(weights, file.fileno(), self._copy)
            self.handle = _open(self._copy, path if elf.searches_own_folder(path, file) else None)
        except BaseException:
            os.close(self._copy)
            raise
        try:
            _map_over(weights, file.fileno(), self.handle[symbol])
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        _libc.dlclose(self.handle._handle)
        os.close(self._copy)


def _copy_around(hole: elf.Pages, source: int, copy: int) -> None:
    for start, end in ((0, hole.offset), (hole.offset + hole.size, os.fstat(source).st_size)):
        os.lseek(copy, start, os.SEEK_SET)
        while start < end:
            if not (count := os.sendfile(copy, source, start, end - start)):
                raise OSError("it was cut short while it was being read")
            start += count


def _open(copy: int, original: Path | None) -> ctypes.CDLL:
    """An `original` is opened meanwhile, to bring in the libraries that it finds relative to its own folder."""
    folder = descriptors_folder()
    while _is_loaded(f"{folder}/{copy}"):  # dlopen would give that earlier library again
        folder += "/."
    opened = ctypes.CDLL(str(original.absolute())) if original else None
    try:
        return ctypes.CDLL(f"{folder}/{copy}")
    finally:
        if opened:
            _libc.dlclose(opened._handle)


def _is_loaded(name: str) -> bool:
    try:
        _libc.dlclose(ctypes.CDLL(name, os.RTLD_NOLOAD)._handle)
    except OSError:
        return False
    return True


def _map_over(pages: elf.Pages, source: int, function: object) -> None:
    if not pages.size:
        return
    place = _Place()
    _libc.dladdr(function, ctypes.byref(place))
    address, flags = place.base + pages.address, mmap.MAP_PRIVATE | _MAP_FIXED
    if _libc.mmap(address, pages.size, mmap.PROT_READ, flags, source, pages.offset) != address:
        raise OSError(os.strerror(ctypes.get_errno()))
