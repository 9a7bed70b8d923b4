"""Finds in an export's log the files that the model's weights were read from."""

import contextlib
import os
from collections.abc import Iterable

from aitbuild.engine.observer.log import Kind, Phase, Record

_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".pt2", ".ckpt", ".gguf", ".npy", ".npz", ".h5", ".pkl")
_OLD_TORCH_MAGIC = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"


def weight_files(records: Iterable[Record]) -> list[str]:
    """In the order of reading, whoever read them."""
    phase, read = "", []
    for record in records:
        if record.kind is Kind.PHASE:
            phase = record.name
        elif record.kind is Kind.READ and record.mode and phase in (Phase.LOADING, Phase.CHECKPOINT):
            read.append(os.path.normpath(record.name))
    files = (
        path for path in dict.fromkeys(read) if not os.path.dirname(path).endswith("-packages")
    )  # Python's own .pth
    return [path for path in files if path.endswith(_SUFFIXES) or _starts_as_weights(path)]


def _starts_as_weights(path: str) -> bool:
    if path.endswith((".py", ".pyc")) or path.startswith(("/proc/", "/sys/")):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        start = file.read(512)
        is_torch = (start.startswith(b"PK") and b"data.pkl" in start) or _OLD_TORCH_MAGIC in start[:32]
        return is_torch or start[4:10] == b'\0\0\0\0{"'  # safetensors: the header's length, and then JSON
    return False
