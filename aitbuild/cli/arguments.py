"""The command line's grammar."""

import argparse
import contextlib
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from aitbuild import __version__
from aitbuild.manifest.document import did_you_mean

_MANIFESTS = (".yaml", ".yml")
# What each does, and examples of it.
_COMMANDS = {
    "build": (
        "Compile the model that a manifest names into a C library, and check it against PyTorch.",
        ("", "build.yaml -t cuda:sm_90 -t cpu --set options.precision=float16", "--dry-run --explain"),
    ),
    "init": (
        "Write a first manifest for a model.",
        ("sentence-transformers/all-MiniLM-L6-v2", "model.py:Net --set model.weights=net.pt", "model.pt2"),
    ),
    "verify": (
        "Check a library that was built against eager PyTorch's results.",
        ("--full", "-t cuda:sm_90 --via 'ssh gpu-host' --runner /opt/net/bin/net-run"),
    ),
    "accuracy": (
        "Measure what quantising and `precision` cost, against the original model.",
        ("", "--text alice.txt --tokens 8192"),
    ),
    "diagnose": ("Find the first layer that departs from eager PyTorch, or gives NaN or infinity.", ("",)),
    "tune": (
        "Time each kernel's candidates, write the winners to a lock file, and build.",
        ("", "-t cuda:sm_90 --via 'ssh gpu-host' --budget 120"),
    ),
    "bench": ("Time the library beside eager PyTorch.", ("", "--dims batch=8,seq=64 --threads 2")),
    "profile": ("Time each kernel, and write a trace for Perfetto.", ("", "--dims batch=8 --trace net.json")),
    "inspect": ("Show the signature, the kernels with their layers, and the memory.", ("", "--html net.html")),
    "clean": ("Remove what a manifest's builds made. The cache stays.", ("", "-t cpu")),
    "doctor": ("Show the toolchains and devices found, and how to get the missing ones.", ("",)),
    "schema": ("Print the manifest's JSON Schema, for editors.", ("> aitbuild.schema.json",)),
    "paths": ("Print where the files for make, CMake and SCons are.", ("cmake",)),
}


def parse(argv: Sequence[str]) -> argparse.Namespace:
    is_named = bool(argv) and argv[0] in _COMMANDS
    command = argv[0] if is_named else "build"
    program = "aitbuild" if command == "build" else f"aitbuild {command}"
    description, examples = _COMMANDS[command]
    others = [f"  {name:10}{text}" for name, (text, _) in _COMMANDS.items() if name != "build"]
    epilog = ["other commands, each with its own --help:", *others, ""] if command == "build" else []
    parser = argparse.ArgumentParser(
        prog=program,
        description=description,
        epilog="\n".join([*epilog, "examples:", *(f"  {program} {example}".rstrip() for example in examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.set_defaults(command=command, json=False, explain=False, no_verify=False, locked=False)
    parser.set_defaults(jobs=None, cache_dir=None, no_cache=False, prefix=None)
    if not is_named and argv and argv[0].isalpha() and not os.path.exists(argv[0]):
        parser.error(f"'{argv[0]}' is no command and no file{did_you_mean(argv[0], _COMMANDS)}")
    _add_options(parser, command)
    args = parser.parse_args(argv[is_named:])
    if command == "inspect" and (args.html or "").endswith(_MANIFESTS):  # `inspect --html build.yaml`
        args.manifest, args.html = Path(args.html), ""
    return args


def _add_options(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    if command == "paths":
        add("tool", nargs="?", choices=["make", "cmake", "scons"])
    elif command == "init":
        add("model", metavar="MODEL", help="a Hugging Face name or folder, a .pt2 file, or FILE.py:NAME")
        add("-o", "--output", type=Path, default=Path("build.yaml"), metavar="FILE", help="default: build.yaml")
        _add_overrides(parser, "name, or a key under model")
        add("--force", action="store_true", help="replace the file if it exists")
        add(
            "--no-task",
            action="store_true",
            help="take the model's forward, though it could generate, embed or transcribe",
        )
    elif command not in ("doctor", "schema"):
        _add_manifest_options(parser, command)
    if command not in ("paths", "schema"):
        add("--json", action="store_true", help="print the result as JSON, and progress to standard error")
    if command in ("verify", "accuracy", "diagnose", "tune", "profile"):
        add("--via", type=shlex.split, default=[], metavar="COMMAND", help="what reaches the device, as 'ssh HOST'")
    if command in ("tune", "profile", "bench"):
        add("--threads", type=_positive(int), default=0, metavar="N", help="on a CPU; default: the cores available")
    if command in ("profile", "bench"):
        add("--function", action="append", default=[], metavar="NAME", help="default: every function")
        add("--dims", action="append", default=[], metavar="NAME=SIZE,...", help="default: the typical sizes")
    if command == "verify":
        add("--full", action="store_true", help="also at each typical size and each range's end; needs torch")
        add("--runner", metavar="PATH", help="the runner's path on that machine; default: its path on this one")
        add("--timeout", type=_positive(float), metavar="SECONDS", help="for each of its answers; default: 600")
    if command == "accuracy":
        add("--text", type=Path, metavar="FILE", help="for a decoder; default: verify.inputs, or random inputs")
        add("--tokenizer", metavar="NAME", help="a Hugging Face name or folder; default: model.huggingface")
        add("--tokens", type=_positive(int), default=4096, metavar="N", help="of the text, at most; default: 4096")
        add("--window", type=_positive(int), default=256, metavar="N", help="tokens of context, at most; default: 256")
        add("--function", metavar="NAME", help="that takes the text; default: the first")
    if command == "tune":
        add("--budget", type=_positive(float), default=600, metavar="SECONDS", help="for timing; default: 600")
        add("--timeout", type=_positive(float), metavar="SECONDS", help="after which a candidate counts as hung")
    if command == "bench":
        add("--calls", type=_positive(int), default=100, metavar="N", help="default: 100, or fewer if they are slow")
    if command == "profile":
        add("--trace", type=_output, metavar="FILE", help="default: in the build folder")
    if command == "inspect":
        add(
            "--html", nargs="?", const="", metavar="FILE", help="write one page; default: NAME.html in the build folder"
        )
    if command == "build":
        add("--dry-run", action="store_true", help="list the steps that would run")
        add("--explain", action="store_true", help="say why each step runs")
        add("--no-verify", action="store_true", help="do not run the library")
        add("--depfile", type=_output, metavar="FILE", help="write the files that the libraries depend on, for make")
        add("--stamp", type=_output, metavar="FILE", help="touch it on success, and make it the depfile's target")
        add("--version", action="version", version=f"aitbuild {__version__}")
    if command in ("build", "bench"):
        add("--locked", action="store_true", help="fail if the tuning lock lacks an entry")


def _add_manifest_options(parser: argparse.ArgumentParser, command: str) -> None:
    add = parser.add_argument
    add("manifest", nargs="?", type=Path, default=Path("build.yaml"), metavar="MANIFEST", help="default: build.yaml")
    add("-t", "--target", action="append", default=[], help="in place of the manifest's; may be repeated")
    _add_overrides(parser, "override a manifest key; may be repeated")
    add("--build-dir", type=Path, metavar="DIR", help="default: build/ beside the manifest")
    if command not in ("accuracy", "diagnose", "profile", "inspect"):
        add(
            "--prefix",
            type=Path,
            metavar="DIR",
            help="for include/, lib/ and bin/; default: <build-dir>/<name>/<target>",
        )
    if command != "clean":
        add("-j", "--jobs", type=int, metavar="N", help="steps to run at once; default: the cores available")
        caching = parser.add_mutually_exclusive_group().add_argument
        caching("--cache-dir", type=Path, metavar="DIR", help="default: $AITBUILD_CACHE_DIR or ~/.cache/aitbuild")
        caching("--no-cache", action="store_true", help="neither read nor write the cache")


def _add_overrides(parser: argparse.ArgumentParser, meaning: str) -> None:
    parser.add_argument("--set", type=_assignment, action="append", default=[], metavar="KEY=VALUE", help=meaning)


def _output(text: str) -> Path:
    if text.endswith(_MANIFESTS):
        raise argparse.ArgumentTypeError(f"it names a file to write, and '{text}' looks like a manifest")
    return Path(text)


def _assignment(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, as in {text}=...")
    return text


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        with contextlib.suppress(ValueError):
            if 0 < (value := kind(text)) < 1e9:
                return value
        raise argparse.ArgumentTypeError(f"'{text}' is not a positive number")

    return convert
