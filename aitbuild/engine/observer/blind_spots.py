"""Finds what an export may have read unobserved: through a server, or a program without the preloaded library."""

import contextlib
import os
import re
from collections.abc import Container, Iterable, Iterator

from aitbuild.engine.observer.activity import Activity
from aitbuild.engine.observer.log import Kind

# The GPU's driver, the system's own services, and the sockets between a model's own processes.
_SYSTEM_SOCKET = re.compile(
    r"^(@|/run/|/var/run/|/tmp/)(nvidia|cuda|nscd/|systemd/|listener-)|^/dev/log$|/pymp-|/torch[-_]shm"
)
_GO_NOTE = b"\4\0\0\0Go\0\0"  # the type and the owner of the build ID, near the start of every Go program
_START_BYTES = 1 << 13


def blind_spots(activity: Activity) -> Iterator[str]:
    started = {record.name for record in activity.of(Kind.STARTED)}
    for program in _unobserved_programs(activity.paths(Kind.EXECUTES), started):
        yield f"the model runs {program}, whose reads cannot be observed"
    servers = {
        record.name for record in activity.of(Kind.SERVER, Kind.CONNECTED) if not _SYSTEM_SOCKET.search(record.name)
    }
    if "" in servers and not activity.of(Kind.SERVER, Kind.HUB):  # native code, or a child, went to the network
        servers.add("a server")
    yield from (f"the model connects to {server}" for server in servers if server)


def _unobserved_programs(executed: Iterable[str], started: Container[str]) -> Iterator[str]:
    """A static program never loads the library, and a Go program makes its own system calls.

    ldconfig is static, and ctypes runs it only to find a library, which is observed when it is loaded.
    """
    for path in executed:
        if os.path.basename(path) not in ("ldconfig", "ldconfig.real") and (path not in started or _is_go(path)):
            yield path


def _is_go(path: str) -> bool:
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return _GO_NOTE in file.read(_START_BYTES)
    return False
