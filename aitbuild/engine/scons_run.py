"""One SCons run, in a child process: how it is started, and how its steps report back."""

import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from aitbuild.engine.digests import Digests
from aitbuild.engine.events import Listener, StepRun
from aitbuild.engine.jobserver import JobSlots
from aitbuild.engine.ledger import Ledger
from aitbuild.engine.step import Step
from aitbuild.support.children import child_environment, describe_exit, python_command
from aitbuild.support.errors import Error
from aitbuild.support.files import data_folder


@dataclass(frozen=True)
class Request:
    """What the child is to build. It is pickled, so each function is a module's or an object's own, or a partial."""

    folder: Path
    ledger: Callable[[], Ledger]
    steps: Callable[[Digests], list[Step]]


def run_scons(wanted: Request, jobs: int, lock: int, slots: int | None, listener: Listener) -> list[StepRun]:
    """The child inherits `lock`, so the folder stays locked even if this process is killed."""
    reading, writing = os.pipe()
    options = [
        "-Q",
        "--no-site-dir",
        "--stack-size=16384",  # KB; the compiler recurses, in SCons's threads
        f"--jobs={jobs}",
        f"--file={data_folder('site_scons') / 'SConstruct'}",
        f"events={writing}",
    ]
    environment = {name: value for name, value in child_environment().items() if name != "SCONSFLAGS"}
    runs: list[StepRun] = []
    errors: list[Error] = []
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as log, open(reading, "rb") as events:
        pickle.dump((wanted, slots), request)
        request.seek(0)
        command = [*python_command("import SCons.Script; SCons.Script.main()"), *options]
        with subprocess.Popen(
            command,
            stdin=request,
            stdout=log,
            stderr=log,
            cwd=wanted.folder,
            env=environment,
            pass_fds=(writing, lock) if slots is None else (writing, lock, slots),
        ) as scons:
            os.close(writing)
            try:
                while events.peek(1):
                    name, *args = pickle.load(events)
                    if name == "failed":
                        errors += args
                        continue
                    if name == "finished":
                        runs += args
                    getattr(listener, name)(*args)
            except BaseException:
                scons.terminate()
                raise
        if errors:
            raise errors[0]
        if scons.returncode:
            log.seek(0)
            raise Error(f"SCons {describe_exit(scons.returncode)}\n{log.read().decode(errors='replace')}".strip())
    return runs


class Worker:
    """The child's side. The SConstruct asks it which steps there are, and has it judge and perform them."""

    def __init__(self, events: int) -> None:
        wanted: Request
        wanted, slots = pickle.load(sys.stdin.buffer)
        self._slots = JobSlots(slots)
        self.ledger = wanted.ledger()
        self.steps = wanted.steps(self.ledger.digests)
        self._events: IO[bytes] = open(events, "wb")  # noqa: SIM115 (open for the life of the process)
        self._sending = threading.Lock()
        self._reasons: dict[int, list[str]] = {}

    def is_up_to_date(self, step: Step) -> bool:
        if id(step) not in self._reasons:
            self._reasons[id(step)] = self.ledger.reasons(step)
        return not self._reasons[id(step)]

    def perform(self, step: Step) -> int:
        """Returns an exit status."""
        with self._slots.one():
            return self._perform(step)

    def _perform(self, step: Step) -> int:
        self._send("started", step.kind, step.subject)
        start = time.monotonic()
        way, failure = "run", ""
        try:
            way = self.ledger.perform(step)
        except Error as error:
            if not step.may_fail:
                return self._fail(error)
            failure = str(error)
        except OSError as error:
            return self._fail(Error(f"{step.kind} {step.subject} failed: {error}"))
        except Exception:
            trace = traceback.format_exc()
            return self._fail(Error(f"{step.kind} {step.subject} met a fault in aitbuild itself:\n{trace}"))
        kind, seconds = "load" if way == "reloaded" else step.kind, time.monotonic() - start
        run = StepRun(kind, step.subject, step.target, self._reasons[id(step)], step.layers(), way == "cached", seconds)
        self._send("finished", run)
        if remark := step.remark():
            self._send("note", remark)
        if failure:
            self._send("left_out", step.subject, failure)
        return 0

    def _fail(self, error: Error) -> int:
        self._send("failed", error)
        return 1

    def _send(self, *event: Any) -> None:
        with self._sending:
            self._events.write(pickle.dumps(event))
            self._events.flush()
