"""Content hashes of files, remembered for as long as a file's stamp stays the same."""

import hashlib
import json
import os
import stat
import time
from pathlib import Path

from aitbuild.files import write_text
from aitbuild.stamps import stamp_of

MISSING = "missing"
_FINE_TICK_NS, _COARSE_TICK_NS = 20_000_000, 2_000_000_000
_WORTH_WAITING_BYTES = 1 << 22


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
            known = self._known.get(name)
            if isinstance(known, list) and tuple(known[:-1]) == stamp_of(status):
                return str(known[-1])
            is_settled = _settle(status)
            with open(name, "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            return MISSING
        if is_settled:
            self._known[name] = [*stamp_of(status), digest]
            self._has_news = True
        return digest


def _settle(status: os.stat_result) -> bool:
    """Whether the next edit is sure to change the stamp, which one within the same clock tick would not."""
    tick = _FINE_TICK_NS if status.st_ctime_ns % 1_000_000_000 else _COARSE_TICK_NS
    left = status.st_ctime_ns + tick - time.time_ns()
    if 0 < left <= _FINE_TICK_NS and status.st_size >= _WORTH_WAITING_BYTES:
        time.sleep(left / 1e9)
        return True
    return left <= 0
