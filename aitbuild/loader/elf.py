"""Finds a library's model name from its exported symbols, so that the file may have any name."""

import mmap
import struct
from pathlib import Path

from aitbuild.errors import Error

_SUFFIX = "_session_create"
_DYNAMIC_SYMBOLS = 11
_SECTION = struct.Struct("<4xI16xQQI")  # type, offset, size, linked section
_SYMBOL = struct.Struct("<I2xH16x")  # name, section


def model_name(path: Path) -> str:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            names = [name for name in _exported(image) if name.endswith(_SUFFIX)] if image[:6] == b"\x7fELF\2\1" else []
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, IndexError, OverflowError, struct.error):
        raise Error(f"{path} is cut short or damaged") from None
    if len(names) != 1:
        raise Error(f"{path} is not a shared library that aitbuild built")
    return names[0].removesuffix(_SUFFIX)


def _exported(image: mmap.mmap) -> list[str]:
    table, entry_size, count = struct.unpack_from("<Q10xHH", image, 0x28)
    sections = [_SECTION.unpack_from(image, table + number * entry_size) for number in range(count)]
    names = []
    for kind, offset, size, link in sections:
        for name, section in _SYMBOL.iter_unpack(image[offset : offset + size]) if kind == _DYNAMIC_SYMBOLS else ():
            start = sections[link][1] + name
            if section:
                names.append(image[start : image.find(b"\0", start)].decode())
    return names
