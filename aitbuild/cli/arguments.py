"""The command line's grammar."""

import argparse
import contextlib
import shlex
from collections.abc import Sequence
from pathlib import Path

from aitbuild import __version__

_COMMANDS = {
    "build": "Compile the model that a manifest names into a C library, and check it against PyTorch.",
    "verify": "Check the library that was built against eager PyTorch's results.",
    "clean": "Remove what a manifest's builds made. The cache stays.",
    "paths": "Print where the files for make, CMake and SCons are.",
}
_EXAMPLES = """other commands:
  aitbuild verify [MANIFEST]   check a library that was built, perhaps on another machine
  aitbuild clean [MANIFEST]    remove what was built
  aitbuild paths [TOOL]        print where the files for make, cmake and scons are

examples:
  aitbuild build.yaml
  aitbuild build.yaml -t cuda:sm_90 -t cpu --set options.precision=float16
  aitbuild verify build.yaml --full
"""


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (seconds := float(text)) > 0:
            return seconds
    raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    is_named = bool(argv) and argv[0] in _COMMANDS
    command = argv[0] if is_named else "build"
    parser = argparse.ArgumentParser(
        prog="aitbuild" if command == "build" else f"aitbuild {command}",
        description=_COMMANDS[command],
        epilog=_EXAMPLES if command == "build" else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(command=command, jobs=None, cache_dir=None, no_cache=False, explain=False, no_verify=False)
    add = parser.add_argument
    if command == "paths":
        add("tool", nargs="?", choices=["make", "cmake", "scons"])
        return parser.parse_args(argv[1:])
    add("manifest", nargs="?", type=Path, default=Path("build.yaml"), metavar="MANIFEST", help="default: build.yaml")
    add("-t", "--target", action="append", default=[], help="in place of the manifest's; may be repeated")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="override a manifest key; may be repeated")
    add("--build-dir", type=Path, metavar="DIR", help="default: build/ beside the manifest")
    add("--prefix", type=Path, metavar="DIR", help="for include/, lib/ and bin/; default: <build-dir>/<name>/<target>")
    add("--json", action="store_true", help="print the result as JSON, and progress to standard error")
    if command != "clean":
        add("-j", "--jobs", type=int, metavar="N", help="steps to run at once; default: the cores available")
        caching = parser.add_mutually_exclusive_group()
        caching.add_argument(
            "--cache-dir", type=Path, metavar="DIR", help="default: $AITBUILD_CACHE_DIR or ~/.cache/aitbuild"
        )
        caching.add_argument("--no-cache", action="store_true", help="neither read nor write the cache")
    if command == "verify":
        add("--full", action="store_true", help="also at each typical size and each range's end; needs torch")
        add("--via", type=shlex.split, default=[], metavar="COMMAND", help="what goes before the runner, as 'ssh HOST'")
        add("--runner", metavar="PATH", help="the runner's path on that machine; default: its path on this one")
        add("--timeout", type=_seconds, metavar="SECONDS", help="for each of the runner's answers; default: 600")
    if command == "build":
        add("--dry-run", action="store_true", help="list the steps that would run")
        add("--explain", action="store_true", help="say why each step runs")
        add("--no-verify", action="store_true", help="do not run the library")
        add("--depfile", type=Path, metavar="FILE", help="write the files that the libraries depend on, for make")
        add("--stamp", type=Path, metavar="FILE", help="touch it on success, and make it the depfile's target")
        add("--version", action="version", version=f"aitbuild {__version__}")
    return parser.parse_args(argv[is_named:])
