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
from aitbuild.cli.depfiles import stamping, write_depfile
from aitbuild.cli.display import Display, describe
from aitbuild.engine import commands, driver
from aitbuild.engine.settings import Settings
from aitbuild.errors import Error, UsageError
from aitbuild.files import data_folder

_INTERRUPTED = 130
_INTEGRATIONS = {
    "make": data_folder("static") / "integration/aitbuild.mk",
    "cmake": data_folder("static") / "integration/aitbuild.cmake",
    "scons": data_folder("site_scons") / "site_tools",
}


def main(argv: Sequence[str] | None = None) -> int:
    args = arguments.parse(sys.argv[1:] if argv is None else argv)
    if args.command == "paths":
        print(_INTEGRATIONS[args.tool] if args.tool else "\n".join(f"{x}: {y}" for x, y in _INTEGRATIONS.items()))
        return 0
    settings = Settings(
        args.manifest,
        args.target,
        args.jobs,
        args.build_dir,
        args.cache_dir,
        not args.no_cache,
        args.set,
        not args.no_verify,
        args.prefix,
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
    with driver.file_errors(), stamping(args.stamp):
        outcome = driver.run_build(settings, display)
        if args.depfile:
            libraries = [spell(artifact.library) for artifact in outcome.artifacts for spell in (str, os.path.relpath)]
            sources = [args.manifest.absolute(), *outcome.sources()]
            write_depfile(args.depfile, [args.stamp] if args.stamp else libraries, sources)
    display.close()
    for artifact in outcome.artifacts:
        state = "built" if any(run.kind == "publish" for run in artifact.steps) else "up to date"
        display.note(f"{state}: {min(str(artifact.library), os.path.relpath(artifact.library), key=len)}")
    artifacts = [{key: value for key, value in asdict(x).items() if key != "steps"} for x in outcome.artifacts]
    return {"artifacts": artifacts, "steps": list(map(asdict, outcome.steps))}


def _verify(args: argparse.Namespace, settings: Settings, display: Display) -> dict[str, Any]:
    results = commands.verify(settings, args.full, commands.Remote(args.via, args.runner, args.timeout), display)
    return {"verification": {target: list(map(asdict, rows)) for target, rows in results.items()}}


def _clean(args: argparse.Namespace, settings: Settings, display: Display) -> dict[str, Any]:
    removed = commands.clean(settings, display)
    display.note("\n".join(f"removed {path}" for path in removed) or "nothing to remove")
    return {"removed": removed}
