"""make's jobserver: a pipe that holds one byte for each job that may run besides the first."""

import contextlib
import os
import re
import select
import stat
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def makes_pipe() -> Iterator[int | None]:
    """Opened anew, so that it need not block. make closes it for a recipe that has no +, and may still name it."""
    pipe = None
    if names := re.findall(r"--jobserver-(?:auth|fds)=(?:fifo:(\S+)|(\d+),(\d+))", os.environ.get("MAKEFLAGS", "")):
        fifo, *numbers = names[-1]
        paths = [fifo] if fifo else [f"/proc/self/fd/{number}" for number in numbers]
        with contextlib.suppress(OSError):
            if stat.S_ISFIFO(os.stat(paths[0]).st_mode) and os.path.samefile(paths[0], paths[-1]):
                pipe = os.open(paths[0], os.O_RDWR | os.O_NONBLOCK)
    try:
        yield pipe
    finally:
        if pipe is not None:
            os.close(pipe)


class JobSlots:
    def __init__(self, pipe: int | None) -> None:
        self._pipe = pipe
        self._own = threading.Lock()  # the slot in which make runs this process

    @contextlib.contextmanager
    def one(self) -> Iterator[None]:
        with contextlib.ExitStack() as held:
            while self._pipe is not None:
                if self._own.acquire(blocking=False):
                    held.callback(self._own.release)
                    break
                with contextlib.suppress(BlockingIOError):
                    held.callback(os.write, self._pipe, os.read(self._pipe, 1))
                    break
                select.select([self._pipe], [], [], 0.02)  # briefly, since our own slot may come free
            yield
