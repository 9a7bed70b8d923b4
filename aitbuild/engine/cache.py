"""Compiled objects, shared between builds, models and checkouts, by a hash of all that went into them."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from aitbuild.engine.snapshot import Observed
from aitbuild.support.errors import UsageError
from aitbuild.support.files import replacing

_CHECKSUM_BYTES = 32
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


@dataclass(frozen=True)
class Cache:
    """An entry is a checksum, a line about the headers that were read, and the object.

    A cache that is damaged, full or read-only only misses.
    """

    folder: Path
    most_bytes: int

    @staticmethod
    def at(folder: Path | None) -> "Cache":
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
        chosen = folder or Path(os.environ.get("AITBUILD_CACHE_DIR") or home / "aitbuild")
        size = os.environ.get("AITBUILD_CACHE_SIZE") or "2G"
        if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)I?B?", size.upper())):
            raise UsageError(f"AITBUILD_CACHE_SIZE must be a size such as 500M or 2G, not '{size}'")
        return Cache(chosen.expanduser().absolute() / "objects-1", int(float(match[1]) * _UNITS[match[2]]))

    @property
    def timings(self) -> Path:
        return self.folder.with_name("timings-1.sqlite")

    @property
    def gpu_memo(self) -> Path:
        return self.folder.with_name("gpu-1.json")

    def fetch(self, key: str, destination: Path, still_holds: Callable[[Observed], bool]) -> Observed | None:
        """Returns what compiling the object read, or None on a miss."""
        try:
            entry = self._path(key).read_bytes()
        except OSError:
            return None
        content = entry[_CHECKSUM_BYTES:]
        if entry[:_CHECKSUM_BYTES] != _checksum(key, content):
            return None
        line, _, code = content.partition(b"\n")
        observed: Observed = json.loads(line)
        if not still_holds(observed):
            return None
        with replacing(destination) as temporary:
            temporary.write_bytes(code)
        with contextlib.suppress(OSError):
            os.utime(self._path(key))  # pruning takes the least recently used
        return observed

    def store(self, key: str, source: Path, observed: Observed) -> None:
        content = json.dumps(observed).encode() + b"\n" + source.read_bytes()
        with contextlib.suppress(OSError), replacing(self._path(key)) as temporary:
            temporary.write_bytes(_checksum(key, content) + content)

    def prune(self) -> None:
        entries = []
        for path in self.folder.glob("*/*"):
            with contextlib.suppress(OSError):  # another build may be pruning too
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        excess = sum(size for _, size, _ in entries) - self.most_bytes
        for _, size, path in sorted(entries):
            if excess <= 0:
                break
            with contextlib.suppress(OSError):
                path.unlink()
            excess -= size

    def _path(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]


def _checksum(key: str, content: bytes) -> bytes:
    """With the key in it, an entry under another entry's name is damage too."""
    return hashlib.sha256(key.encode() + content).digest()
