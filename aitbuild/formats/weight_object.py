"""Writes the object file that holds embedded weights, or a task's tables.

The compiler makes a small object whose section for the weights is empty. The weights are appended to a copy of it,
and the section's header is pointed at them. So they are written once, and no compiler or compiler cache sees them.
"""

import struct
from collections.abc import Iterable
from pathlib import Path

from aitbuild.support.errors import Error
from aitbuild.support.files import replacing

_ALIGNMENT = 4096
_ELF_64_LITTLE_ENDIAN = b"\x7fELF\2\1"
_FILE_HEADER = struct.Struct("<40xQ10xHHH")  # the section table's offset, entry size and length; the names' section
_SECTION = struct.Struct("<I20xQ")  # the name's place among the names, and the offset
_EXTENT, _EXTENT_OFFSET = struct.Struct("<QQ"), 24  # a section's offset and size, within its header


def write_weight_object(
    path: Path, pieces: Iterable[memoryview], size: int, empty_object: Path, section: bytes = b"ait_weights"
) -> None:
    image = bytearray(empty_object.read_bytes())
    if not image.startswith(_ELF_64_LITTLE_ENDIAN):
        raise Error("embedded weights need a 64-bit, little-endian target; use options.weights: external")
    image += bytes(-len(image) % _ALIGNMENT)
    _EXTENT.pack_into(image, _header_of(section, image) + _EXTENT_OFFSET, len(image), size)
    with replacing(path) as temporary, temporary.open("wb") as file:
        file.write(image)
        file.writelines(pieces)


def _header_of(section: bytes, image: bytearray) -> int:
    """Where it lies."""
    table, entry_size, count, names_number = _FILE_HEADER.unpack_from(image)
    _, names = _SECTION.unpack_from(image, table + names_number * entry_size)

    def name_of(header: int) -> bytearray:
        return image[names + _SECTION.unpack_from(image, header)[0] :].partition(b"\0")[0]

    headers = range(table, table + count * entry_size, entry_size)
    return next(header for header in headers if section in name_of(header))
