"""Every candidate's measurement, in a database that all models share, so that nothing is timed twice."""

import sqlite3
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

_TABLE = """CREATE TABLE IF NOT EXISTS timings (
    device TEXT, code TEXT, sizes TEXT, seconds REAL, failure TEXT NOT NULL, PRIMARY KEY (device, code, sizes))"""


class Key(NamedTuple):
    device: str
    code: str  # a digest of the kernel's machine code
    sizes: str


@dataclass(frozen=True)
class Timing:
    seconds: float | None
    failure: str = ""  # why there are none


class Timings:
    """Like the rest of the cache, one that is damaged or read-only only misses."""

    def __init__(self, path: Path | None, warn: Callable[[str], None]) -> None:
        self._path, self._warn = path, warn
        try:
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
            self._open(path)
        except (sqlite3.Error, OSError) as error:
            self._do_without(error)

    def find(self, key: Key) -> Timing | None:
        rows = self._execute("SELECT seconds, failure FROM timings WHERE (device, code, sizes) = (?, ?, ?)", key)
        return Timing(*rows[0]) if rows else None

    def add(self, key: Key, timing: Timing) -> None:
        self._execute("INSERT OR REPLACE INTO timings VALUES (?, ?, ?, ?, ?)", (*key, timing.seconds, timing.failure))

    def close(self) -> None:
        self._database.close()

    def _open(self, path: Path | None) -> None:
        self._database = sqlite3.connect(path or ":memory:", timeout=30, isolation_level=None)
        self._database.execute(_TABLE)

    def _execute(self, statement: str, values: Sequence[Any]) -> list[Any]:
        try:
            return self._database.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            self._do_without(error)
            return self._database.execute(statement, values).fetchall()

    def _do_without(self, error: Exception) -> None:
        self._warn(f"{self._path}: {error}; going on without it")
        self._open(None)
