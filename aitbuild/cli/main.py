"""The `aitbuild` program."""

import argparse
import contextlib
import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from aitbuild.cli import arguments
from aitbuild.cli.display import Display, describe
from aitbuild.engine import commands, driver
from aitbuild.engine.settings import Settings
from aitbuild.errors import Error, UsageError
from aitbuild.files import write_text

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    args = arguments.parse(sys.argv[1:] if argv is None else argv)
    settings = Settings(
        args.manifest,
        args.target,
        args.jobs,
        args.build_dir,
        args.cache_dir,
        not args.no_cache,
        args.set,
        not args.no_verify,
    )
    try:
        with contextlib.closing(Display(sys.stderr if args.json else sys.stdout, args.explain)) as display:
            result = {"build": _build, "verify": _verify, "clean": _clean}[args.command](args, settings, display)
        status = 0
    except Error as error:
        has_place = isinstance(error, UsageError) and re.match(r".+:\d+:\d+: ", str(error))
        print(error if has_place else f"aitbuild: {error}", file=sys.stderr)
        result, status = {"error": str(error)}, error.exit_status
    except KeyboardInterrupt:
        print("aitbuild: interrupted", file=sys.stderr)
        result, status = {"error": "interrupted"}, _INTERRUPTED
    if args.json:
        print(json.dumps({"format": 1, "ok": status == 0, **result}, indent=1, default=str))
    return status


def _build(args: argparse.Namespace, settings: Settings, display: Display) -> dict[str, Any]:
    if args.dry_run:
        pending = driver.dry_run(settings)
        display.note("\n".join(describe(run, args.explain) for run in pending) or "nothing to do")
        return {"steps": list(map(asdict, pending))}
    outcome = driver.run_build(settings, display)
    display.close()
    for artifact in outcome.artifacts:
        state = "built" if any(run.kind == "publish" for run in artifact.steps) else "up to date"
        display.note(f"{state}: {min(str(artifact.library), os.path.relpath(artifact.library), key=len)}")
    if args.depfile:
        _write_depfile(args, outcome)
    artifacts = [{key: value for key, value in asdict(x).items() if key != "steps"} for x in outcome.artifacts]
    return {"artifacts": artifacts, "steps": list(map(asdict, outcome.steps))}


def _write_depfile(args: argparse.Namespace, outcome: driver.Outcome) -> None:
    def escaped(path: object) -> str:
        return re.sub(r"([ #:])", r"\\\1", str(path)).replace("$", "$$")

    libraries = [spell(artifact.library) for artifact in outcome.artifacts for spell in (str, os.path.relpath)]
    files = [escaped(path) for path in (args.manifest.absolute(), *outcome.files_read)]
    rule = " \\\n  ".join([" ".join(map(escaped, libraries)) + ":", *files])
    with driver.file_errors():
        write_text(args.depfile, "\n".join([rule, *(f"{file}:" for file in files), ""]))  # a deleted file is no error


def _verify(args: argparse.Namespace, settings: Settings, display: Display) -> dict[str, Any]:
    results = commands.verify(settings, args.full, display)
    return {"verification": {target: list(map(asdict, rows)) for target, rows in results.items()}}


def _clean(args: argparse.Namespace, settings: Settings, display: Display) -> dict[str, Any]:
    removed = commands.clean(settings, display)
    display.note("\n".join(f"removed {path}" for path in removed) or "nothing to remove")
    return {"removed": removed}
