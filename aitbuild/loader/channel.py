"""Messages to and from a runner's process. Every wait has a deadline. docs/runner.md has the protocol."""

import contextlib
import os
import selectors
import shlex
import struct
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from aitbuild.support.children import describe_exit
from aitbuild.support.errors import Error

DEFAULT_TIMEOUT = 600.0
_READY = "aitbuild upload"
_GREETING = b"aitbuild runner 1\n"
_HEAD = struct.Struct("<8sQ")
_MOST_BANNER_BYTES = 1 << 16  # that a login script may print first
_PIECE = 1 << 20


class Channel:
    def __init__(self, command: Sequence[str], timeout: float, upload: tuple[Path, list[str]] | None = None) -> None:
        """With `upload`, the command is a shell, which is sent that program and runs it with those arguments."""
        self.name, self._usual_timeout = shlex.join(command), timeout
        self._failure: str | None = None
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        try:
            pipe = subprocess.PIPE
            self._process = subprocess.Popen(command, bufsize=0, stdin=pipe, stdout=pipe, stderr=self._errors)
        except OSError as error:
            self._errors.close()
            raise Error(f"cannot run {command[0]}: {error.strerror}") from None
        assert self._process.stdin is not None and self._process.stdout is not None
        self._to, self._from = self._process.stdin, self._process.stdout
        os.set_blocking(self._to.fileno(), False)
        self._allow(timeout)
        if upload:
            self._upload(*upload)
        self._read_until(_GREETING)

    @staticmethod
    def to_program(program: Path, arguments: list[str], via: Sequence[str]) -> "Channel":
        """Behind a command such as ssh, the program is sent to that machine first."""
        if via:
            return Channel([*via, "sh"], DEFAULT_TIMEOUT, (program, arguments))
        return Channel([str(program), *arguments], DEFAULT_TIMEOUT)

    def ask(self, word: str, body: bytes = b"", timeout: float | None = None) -> bytes:
        if self._failure is not None:
            raise Error(self._failure)
        self._allow(timeout or self._usual_timeout)
        try:
            self._write(_HEAD.pack(word.encode(), len(body)) + body)
            verdict, length = _HEAD.unpack(self._read(_HEAD.size))
            if verdict.rstrip(b"\0") not in (b"ok", b"error"):
                raise self._fail("gave an answer that makes no sense")
            answer = self._read(length)
        except KeyboardInterrupt:
            self._fail("was interrupted")  # or the next request would get this one's answer
            raise
        if verdict.startswith(b"error"):
            raise Error(answer.decode(errors="replace"))
        return answer

    def close(self) -> None:
        self._failure = self._failure or f"the connection to {self.name} is closed"
        self._to.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self._process.kill()
        self._from.close()
        self._errors.close()

    def leave_to_parent(self) -> None:
        """In a forked child, whose requests would mix with the parent's."""
        self._failure = (
            f"the connection to {self.name} belongs to the process that this one was forked from; connect again"
        )
        self._to.close()
        self._from.close()

    def _allow(self, seconds: float) -> None:
        self._timeout, self._deadline = seconds, time.monotonic() + seconds

    def _upload(self, program: Path, arguments: list[str]) -> None:
        """The script goes through the pipe too, since ssh would parse it again and docker would not."""
        receive = f'f=$(mktemp) && echo {_READY} && head -c {program.stat().st_size} >"$f" && chmod +x "$f"'
        run = f'exec 3<"$f" && rm "$f" && exec /proc/self/fd/3 {shlex.join(arguments)}'
        self._write(f'{receive} && {run}; rm -f "$f"; exit 1\n'.encode())
        self._read_until(f"{_READY}\n".encode())  # a shell may read ahead until then
        with program.open("rb") as file:
            while piece := file.read(_PIECE):
                self._allow(self._timeout)
                self._write(piece)

    def _read_until(self, line: bytes) -> None:
        seen = b""
        while not seen.endswith(line):
            seen += self._read(1)
            if len(seen) > _MOST_BANNER_BYTES:
                raise self._fail("is no runner of this version of aitbuild")

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            self._wait(self._to, selectors.EVENT_WRITE)
            try:
                rest = rest[self._to.write(rest[:_PIECE]) or 0 :]
            except BrokenPipeError:
                raise self._fail(self._end()) from None

    def _read(self, count: int) -> bytes:
        data = bytearray()
        while len(data) < count:
            self._wait(self._from, selectors.EVENT_READ)
            if not (piece := self._from.read(min(count - len(data), _PIECE))):
                raise self._fail(self._end())
            data += piece
        return bytes(data)

    def _wait(self, pipe: IO[bytes], event: int) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, event)
            while time.monotonic() < self._deadline:
                has_ended = self._process.poll() is not None  # a child of it may keep the pipes open
                if selector.select(0 if has_ended else min(0.2, self._deadline - time.monotonic())):
                    return
                if has_ended:
                    raise self._fail(self._end())
        raise self._fail(f"did not answer within {self._timeout:g} s")

    def _end(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return describe_exit(status) if (status := self._process.wait(2)) else "ended without an answer"
        return "closed its output"

    def _fail(self, what: str) -> Error:
        self._process.kill()
        self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - 4000, 0))
        self._failure = f"{self.name} {what}\n{self._errors.read().decode(errors='replace')}".strip()
        self.close()
        return Error(self._failure)
