"""Writes an external weights file. static/runtime/weight_file.h describes its header, and reads it."""

import struct
import zlib
from collections.abc import Iterable
from pathlib import Path

from aitbuild.support.files import replacing

FORMAT = 1
_HEADER_BYTES = 4096
_START = struct.Struct("<8sII")  # the magic, the format, and the checksum of all that follows


def write_weight_file(path: Path, pieces: Iterable[memoryview], size: int, layout: str) -> None:
    from concurrent.futures import ThreadPoolExecutor  # a build with nothing to do should not pay for it

    header = struct.pack("<Q64s", size, layout.encode()).ljust(_HEADER_BYTES - _START.size, b"\0")
    with replacing(path) as temporary, temporary.open("wb") as file, ThreadPoolExecutor(1) as summing:
        file.seek(_START.size)
        file.write(header)
        checksum = zlib.crc32(header)
        for piece in pieces:
            next_checksum = summing.submit(zlib.crc32, piece, checksum)
            file.write(piece)
            checksum = next_checksum.result()
        file.seek(0)
        file.write(_START.pack(b"AITWEIGH", FORMAT, checksum))
