"""Writes an external weights file. static/runtime/weight_file.h describes its header, and reads it."""

import struct
import zlib
from pathlib import Path

from aitbuild.files import replacing

FORMAT = 1
_HEADER_BYTES = 4096
_START = struct.Struct("<8sII")  # the magic, the format, and the checksum of all that follows


def write_weight_file(path: Path, blob: Path, layout: str) -> None:
    piece = struct.pack("<Q64s", blob.stat().st_size, layout.encode()).ljust(_HEADER_BYTES - _START.size, b"\0")
    checksum = 0
    with replacing(path) as temporary, temporary.open("wb") as file, blob.open("rb") as weights:
        file.seek(_START.size)
        while piece:
            checksum = zlib.crc32(piece, checksum)
            file.write(piece)
            piece = weights.read(1 << 24)
        file.seek(0)
        file.write(_START.pack(b"AITWEIGH", FORMAT, checksum))
