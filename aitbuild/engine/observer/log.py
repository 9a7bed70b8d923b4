"""The log to which every process of an export appends. static/observer/log.h is its other writer.

A record is three texts, each ended by a zero byte: its kind with the file's mode and stamp, a name, and a target.
"""

import os
from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

from aitbuild.support.stamps import Stamp

VARIABLE = "AITBUILD_OBSERVER_LOG"


class Kind(StrEnum):
    # The preloaded library writes these.
    STARTED = "B"  # a program that has the library
    EXECUTES = "X"  # a program that is about to start
    EXPORT_STARTS = "E"  # the same, if the process that exports starts it
    LIBRARY = "O"
    READ = "R"
    WROTE = "W"  # or made, renamed or removed
    PROBED = "P"  # only whether it exists can matter
    EXAMINED = "S"  # its size and times may matter too
    LINK = "L"
    LISTED = "D"
    GLOBBED = "G"
    WALKED = "Y"
    VARIABLE = "V"
    CONNECTED = "C"  # the name is empty, or a Unix socket's
    # Python writes these, about what only it can know.
    WATCHING = "w"  # the interpreter has started
    USED_SIZE = "z"  # the name is an inode's number
    USED_TIME = "t"
    SOUGHT_MODULE = "m"
    LISTED_FOR_IMPORT = "d"  # takes back one LISTED
    OWN_VARIABLE = "v"  # read by the model's code, or on its behalf
    ENVIRONMENT = "e"  # all of it may be read
    FRAMEWORK_STARTS = "f"  # a program that only tells it about this machine
    SERVER = "c"
    HUB = "h"  # a connection to the Hugging Face hub
    PHASE = "p"


class Phase(StrEnum):
    LOADING = "loading"
    CHECKPOINT = "checkpoint"  # aitbuild itself is loading weights
    TRACING = "tracing"


class Record(NamedTuple):
    kind: Kind
    mode: int  # 0 where there is no such file
    stamp: Stamp
    name: str
    target: str  # of a read: the file's path with no symbolic links


def parse(log: bytes) -> Iterator[Record]:
    texts = iter(os.fsdecode(log).split("\0"))
    for status, name, target in zip(texts, texts, texts, strict=False):
        kind, mode, size, modified, changed, inode = status.split()
        yield Record(Kind(kind), int(mode), (int(size), int(modified), int(changed), int(inode)), name, target)


class Writer:
    def __init__(self) -> None:
        self._file = os.open(os.environ.get(VARIABLE, os.devnull), os.O_WRONLY | os.O_APPEND)

    def append(self, kind: Kind, name: str = "") -> None:
        os.write(self._file, os.fsencode(f"{kind} 0 0 0 0 0\0{name.partition(chr(0))[0]}\0\0"))
