"""The `aitbuild` program."""

import atexit
import contextlib
import gc
import json
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence

from aitbuild.support.errors import Error, UsageError

_INTERRUPTED, _PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:  # as a program: imports make many objects, and none is garbage
        gc.set_threshold(200_000, 20, 100)
        atexit.register(gc.freeze)
    try:
        status = _run(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
    except BrokenPipeError:  # as with `aitbuild inspect | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    return status


def _run(argv: Sequence[str]) -> int:
    args = None
    try:
        with _ctrl_c_deferred():  # an import that is cut short may fail with any exception
            from aitbuild.cli import arguments
            from aitbuild.cli.display import Display
            from aitbuild.cli.handlers import COMMANDS

            args = arguments.parse(argv)
        with contextlib.closing(Display(sys.stderr if args.json else sys.stdout, args.explain)) as display:
            result = COMMANDS[args.command](args, display)
        status = 0 if result.get("ok", True) else Error.exit_status
    except Error as error:
        has_place = isinstance(error, UsageError) and re.match(r".+:\d+:\d+: ", str(error))
        print(error if has_place else f"aitbuild: {error}", file=sys.stderr)
        result, status = {"error": str(error)}, error.exit_status
    except KeyboardInterrupt:
        print("aitbuild: interrupted", file=sys.stderr)
        result, status = {"error": "interrupted"}, _INTERRUPTED
    if args and args.json:
        print(json.dumps({"format": 1, "ok": status == 0, **result}, indent=1, default=str))
    return status


@contextlib.contextmanager
def _ctrl_c_deferred() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
