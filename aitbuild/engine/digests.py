"""Content hashes of files, remembered for as long as a file's stamp stays the same."""

import hashlib
import json
import os
import stat
import time
from functools import partial
from pathlib import Path

from aitbuild.support.files import write_text
from aitbuild.support.stamps import Stamp, stamp_of

MISSING = "missing"
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_WORTH_WAITING_BYTES = 1 << 22
_PIECE_BYTES, _BUFFER_BYTES = 1 << 26, 1 << 18


def digest_text(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


class Digests:
    def __init__(self, store: Path) -> None:
        self._store = store
        self._known: dict[str, list[int | str]] = {}
        self._has_news = False
        self.reload()

    def reload(self) -> None:
        try:
            self._known = dict(json.loads(self._store.read_bytes()))
        except (OSError, ValueError, TypeError):
            self._known = {}

    def save(self) -> None:
        if self._has_news:
            self._has_news = False
            write_text(self._store, json.dumps(self._known.copy()))

    def of(self, path: str | Path) -> str:
        name = os.fspath(path)
        try:
            status = os.stat(name)
            if not stat.S_ISREG(status.st_mode):
                return "not a file"
            if known := self.remembered(name, stamp_of(status)):
                return known
            is_settled = _settle(status)
            digest = _digest_file(name, status.st_size)
        except OSError:
            return MISSING
        if is_settled:
            self._remember(name, status, digest)
        return digest

    def remembered(self, name: str, stamp: Stamp) -> str | None:
        """What the file held when it had that stamp, if that is known."""
        known = self._known.get(name)
        return str(known[-1]) if isinstance(known, list) and tuple(known[:-1]) == stamp else None

    def declare(self, path: Path, digest: str) -> None:
        """For a file whose stamp the build has changed, and whose content it knows."""
        if _settle(status := path.stat()):
            self._remember(os.fspath(path), status, digest)

    def _remember(self, name: str, status: os.stat_result, digest: str) -> None:
        self._known[name] = [*stamp_of(status), digest]
        self._has_news = True


def _digest_file(name: str, size: int) -> str:
    """A large file's digest is that of its pieces' digests, so that every core can take part."""
    with open(name, "rb") as file:
        if size <= _PIECE_BYTES:
            return hashlib.file_digest(file, "sha256").hexdigest()
        from aitbuild.support.threads import in_parallel  # slow to import

        return digest_text("".join(in_parallel(partial(_digest_piece, file.fileno()), range(0, size, _PIECE_BYTES))))


def _digest_piece(file: int, start: int) -> str:
    digest, buffer = hashlib.sha256(), memoryview(bytearray(_BUFFER_BYTES))
    for offset in range(start, start + _PIECE_BYTES, _BUFFER_BYTES):
        digest.update(buffer[: os.preadv(file, [buffer], offset)])
    return digest.hexdigest()


def _settle(status: os.stat_result) -> bool:
    """Whether the next edit is sure to change the stamp, which one within the same clock tick would not."""
    tick = _FINE_TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    left = status.st_ctime_ns + tick - time.time_ns()
    if 0 < left <= _FINE_TICK_NS and status.st_size >= _WORTH_WAITING_BYTES:
        time.sleep(left / 1e9)
        return True
    return left <= 0
