"""Running one of aitbuild's functions in a process of its own, which may import torch, or crash."""

import contextlib
import faulthandler
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from aitbuild.support.errors import Error
from aitbuild.support.files import PACKAGE

Result = TypeVar("Result")

# This copy of aitbuild is used wherever it lies, and the current folder stays off the path.
_BOOTSTRAP = (
    "import importlib.util as u, sys; s = u.spec_from_file_location('aitbuild', sys.argv.pop(1));"
    "sys.modules['aitbuild'] = m = u.module_from_spec(s); s.loader.exec_module(m);"
)
_CRASH_REPORT, _MOST_CALLERS = "Fatal Python error: ", 3
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def python_command(code: str) -> list[str]:
    return [sys.executable, "-P", "-c", _BOOTSTRAP + code, str(PACKAGE / "__init__.py")]


def child_environment() -> dict[str, str]:
    """Children run in other folders, where a relative PYTHONPATH would mean something else."""
    entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, entries))}


def call_in_child(
    call: Callable[[], Result], doing: str, folder: Path | None = None, variables: Mapping[str, str] | None = None
) -> Result:
    """`call` is pickled, so it is a module's function, or a partial of one.

    Its `Error` is raised here, and its output is shown only if it dies.
    """
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as log:
        finished = subprocess.run(
            [*python_command("import aitbuild.support.children as c; c.serve()"), str(answer.fileno())],
            input=pickle.dumps(call),
            stdout=log,
            stderr=subprocess.STDOUT,
            pass_fds=[answer.fileno()],
            cwd=folder,
            env={**child_environment(), **(variables or {}), "PYTHONHASHSEED": "0"},  # a set then traces the same
            check=False,
        )
        if finished.returncode:
            log.seek(0)
            output, _, stack = log.read().decode(errors="replace").partition(_CRASH_REPORT)
            lines = [f"{doing} {describe_exit(finished.returncode)}", *_places_in(stack), output.strip()[-4000:]]
            raise Error("\n".join(lines).strip())
        answer.seek(0)
        result: Result | Error = pickle.load(answer)
    if isinstance(result, Error):
        raise result
    return result


def _places_in(stack: str) -> list[str]:
    """From faulthandler's report of a crash: the nearest lines of the user's code, and then the last line."""
    frames = re.findall(r'File "(/.*)", line (\d+) in (.*)', stack)
    callers = [x for x in frames[1:] if not Path(x[0]).is_relative_to(PACKAGE) and "torch" not in Path(x[0]).parts]
    return [f"  {file}:{line}: in {name}" for file, line, name in reversed(frames[:1] + callers[:_MOST_CALLERS])]


def describe_exit(status: int) -> str:
    return f"was killed by {signal.Signals(-status).name}" if status < 0 else f"failed with exit status {status}"


@contextlib.contextmanager
def collecting_output(lines: list[str]) -> Iterator[None]:
    """In a child: adds to `lines` what Python or native code prints meanwhile, as plain text."""
    start = os.fstat(1).st_size
    try:
        yield
    finally:
        for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
            with contextlib.suppress(ValueError):  # the model may have closed it
                stream.flush()
        text = os.pread(1, max(os.fstat(1).st_size - start, 0), start).decode(errors="replace")
        for line in _TERMINAL_CODES.sub("", text).strip().split("\n") if text.strip() else ():
            lines.append(line.rstrip().rpartition("\r")[2])  # a progress bar leaves its last state


def serve() -> None:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]  # to stay in order with stderr
    faulthandler.enable(all_threads=False)
    descriptor = int(sys.argv.pop())
    try:
        result = pickle.load(sys.stdin.buffer)()
    except Error as error:
        result = error
    except OSError as error:
        result = Error(str(error))
    with open(descriptor, "wb") as answer:
        pickle.dump(result, answer)
    os._exit(0)  # tearing torch down takes a second
