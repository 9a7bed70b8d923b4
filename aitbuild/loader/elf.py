"""What a shared library's dynamic symbols say: its model's name, so that the file may have any, and what it needs."""

import mmap
import re
import struct
from pathlib import Path

from aitbuild.errors import Error

_SUFFIX = "_session_create"
_DYNAMIC_SYMBOLS = 11
_SECTION = struct.Struct("<4xI16xQQI")  # type, offset, size, linked section
_SYMBOL = struct.Struct("<I2xH16x")  # name, section
_VERSIONED = {"GLIBC": "glibc", "GLIBCXX": "glibcxx", "CXXABI": "cxxabi", "hip": "hip"}


def model_name(path: Path) -> str:
    symbols, strings = _dynamic_tables(path)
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


def _dynamic_tables(path: Path) -> tuple[bytes, str]:
    """The symbols, and their names."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            table, entry_size, count = (
                struct.unpack_from("<Q10xHH", image, 0x28) if image[:6] == b"\x7fELF\2\1" else [0] * 3
            )
            sections = [_SECTION.unpack_from(image, table + number * entry_size) for number in range(count)]
            for kind, offset, size, link in sections:
                if kind == _DYNAMIC_SYMBOLS:
                    _, start, length, _ = sections[link]
                    symbols = image[offset : offset + size]
                    return symbols[: len(symbols) - len(symbols) % _SYMBOL.size], image[start : start + length].decode(
                        "latin-1"
                    )
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, IndexError, OverflowError, struct.error):
        raise Error(f"{path} is cut short or damaged") from None
    return b"", ""
