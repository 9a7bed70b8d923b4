"""What an export did, sorted by kind from its log."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from aitbuild.engine.observer import variables
from aitbuild.engine.observer.log import Kind, Phase, Record

# The kernel's own files, compiled Python, caches and locks, and credentials, which have no place in a receipt.
_NO_INPUT = re.compile(
    r"^/(proc|sys|dev(?!/shm))(/|$)|/(__pycache__|\.nv)(/|$)|/(\.netrc|stored_tokens|huggingface/token|lock\.mdb)$"
)


class Activity:
    def __init__(self, records: Sequence[Record], outputs: Path) -> None:
        self._outputs = tuple(os.path.join(folder, "") for folder in (_tidy(str(outputs)), os.path.realpath(outputs)))
        self._by_kind: dict[Kind, list[Record]] = defaultdict(list)
        self.written: set[str] = set()
        self.written_in: set[str] = set()  # the folders of those
        self.reads: list[tuple[Record, str]] = []  # each with its phase
        self.made_first: set[str] = set()  # written before they were first read
        phase, read = "", set()
        for record in records:
            record = record._replace(name=_tidy(record.name))
            if record.kind is Kind.PHASE:
                phase = record.name
            elif record.kind is Kind.READ:
                self.reads.append((record, phase))
                read.add(record.name)
            elif record.kind is Kind.WROTE:
                self.written.add(record.name)
                self.written_in.add(os.path.dirname(record.name))
                if record.name not in read:
                    self.made_first.add(record.name)
            elif not self._by_kind[Kind.WATCHING] and record.kind in (Kind.EXAMINED, Kind.LISTED):
                record = record._replace(kind=Kind.PROBED)  # the interpreter is starting, and importing
            elif phase == Phase.CHECKPOINT and record.kind is Kind.EXAMINED:
                record = record._replace(kind=Kind.PROBED)  # a loader of weights needs sizes only to read the files
            elif phase == Phase.CHECKPOINT and record.kind is Kind.USED_SIZE:
                continue
            self._by_kind[record.kind].append(record)

    def of(self, *kinds: Kind) -> list[Record]:
        return [record for kind in kinds for record in self._by_kind[kind]]

    def paths(self, *kinds: Kind) -> dict[str, Record]:
        """The first record of each path that can be an input."""
        first = {record.name: record for record in reversed(self.of(*kinds))}
        return {path: record for path, record in first.items() if self.is_input(path)}

    def is_input(self, path: str) -> bool:
        return not _NO_INPUT.search(path) and not f"{path}/".startswith(self._outputs)

    def holds_outputs(self, folder: str) -> bool:
        return any(own.startswith(os.path.join(folder, "")) for own in self._outputs)

    def was_written(self, path: str) -> bool:
        """By the export itself, alone or with a folder that holds it."""
        return any(part in self.written for part in with_parents(path))

    def hands_on_environment(self) -> bool:
        """Whether the model goes through it, or starts a program, which gets a copy of its own."""
        started, probers = (
            {os.path.basename(x.name) for x in self.of(kind)} for kind in (Kind.EXPORT_STARTS, Kind.FRAMEWORK_STARTS)
        )
        return bool(self.of(Kind.ENVIRONMENT) or started - probers)

    def variables(self) -> set[str]:
        by_libraries = {record.name for record in self.of(Kind.VARIABLE)}
        own = {record.name for record in self.of(Kind.OWN_VARIABLE)}
        return own | {name for name in by_libraries if not variables.is_ambient(name)} | {"LD_LIBRARY_PATH"}


def _tidy(path: str) -> str:
    """Only the system can resolve `..`, since a symbolic link may come before it."""
    if not path.startswith("/") or ("/." not in path and "//" not in path and not path.endswith("/")):
        return path
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def with_parents(path: str) -> Iterator[str]:
    while path.strip("/"):
        yield path
        path = os.path.dirname(path)
