"""What a shared library's sections say: its model's name, so that the file may have any, and what it needs."""

import contextlib
import mmap
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from aitbuild.support.errors import Error

_SUFFIX = "_session_create"
_DYNAMIC_SYMBOLS = 11
_SECTION = struct.Struct("<II8xQQQI")
_SYMBOL = struct.Struct("<I2xH16x")  # name, section
_WEIGHT_SECTION = re.compile(rb"\.lrodata|\.gnu\.build\.attributes|.*ait_weights")  # as linkers name it
_VERSIONED = {"GLIBC": "glibc", "GLIBCXX": "glibcxx", "CXXABI": "cxxabi", "hip": "hip"}


class _Section(NamedTuple):
    name: int  # its place among the sections' names
    kind: int
    address: int
    offset: int
    size: int
    link: int


class Pages(NamedTuple):
    address: int  # from the library's start in memory
    offset: int  # in its file
    size: int


def model_name(path: Path, file: BinaryIO | None = None) -> str:
    symbols, strings = _dynamic_tables(path, file)
    starts = (name for name, section in _SYMBOL.iter_unpack(symbols) if section)
    names = [name for start in starts if (name := strings[start:].partition("\0")[0]).endswith(_SUFFIX)]
    if len(names) != 1:
        raise Error(f"{path} is not a shared library that aitbuild built")
    return names[0].removesuffix(_SUFFIX)


def newest_versions(path: Path) -> dict[str, str]:
    """Of each system library's symbols. No older release of that library can load this one."""
    found = re.findall(rf"\0({'|'.join(_VERSIONED)})_(\d+(?:\.\d+)*)(?=\0)", _dynamic_tables(path)[1])
    in_order = sorted(found, key=lambda pair: (pair[0], [int(number) for number in pair[1].split(".")]))
    return {_VERSIONED[library]: version for library, version in in_order}


def searches_own_folder(path: Path, file: BinaryIO) -> bool:
    return re.search(r"\$\{?ORIGIN", _dynamic_tables(path, file)[1]) is not None


def weight_pages(path: Path, file: BinaryIO) -> Pages:
    """The whole pages inside the section of the embedded weights. There may be none."""
    with _reading(path, file) as image:
        sections = _sections(image)
        names = _contents(image, sections[struct.unpack_from("<H", image, 0x3E)[0]])
        for section in sections:
            name = names[section.name :].partition(b"\0")[0]
            skipped = -section.offset % mmap.PAGESIZE
            size = (section.size - skipped) // mmap.PAGESIZE * mmap.PAGESIZE
            if _WEIGHT_SECTION.fullmatch(name) and section.address and size > 0:
                return Pages(section.address + skipped, section.offset + skipped, size)
    return Pages(0, 0, 0)


def _dynamic_tables(path: Path, file: BinaryIO | None = None) -> tuple[bytes, str]:
    """The symbols, and their names."""
    with _reading(path, file) as image:
        sections = _sections(image)
        for section in sections:
            if section.kind == _DYNAMIC_SYMBOLS:
                symbols, strings = _contents(image, section), _contents(image, sections[section.link])
                return symbols[: len(symbols) - len(symbols) % _SYMBOL.size], strings.decode("latin-1")
    return b"", ""


@contextlib.contextmanager
def _reading(path: Path, file: BinaryIO | None) -> Iterator[mmap.mmap]:
    """Through `file`, where the caller has the library open already."""
    try:
        with (
            contextlib.nullcontext(file) if file else path.open("rb") as opened,
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as image,
        ):
            yield image
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, IndexError, OverflowError, struct.error):
        raise Error(f"{path} is cut short or damaged") from None


def _sections(image: mmap.mmap) -> list[_Section]:
    if image[:6] != b"\x7fELF\2\1":
        return []
    table, entry_size, count = struct.unpack_from("<Q10xHH", image, 0x28)
    return [_Section(*_SECTION.unpack_from(image, table + number * entry_size)) for number in range(count)]


def _contents(image: mmap.mmap, section: _Section) -> bytes:
    return image[section.offset : section.offset + section.size]
