"""`aitbuild doctor`: what this machine has, what it can build and run, and how to get the rest."""

import importlib.metadata
import os
import platform
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from aitbuild import __version__
from aitbuild.engine.cache import Cache
from aitbuild.engine.machine import resolve_target
from aitbuild.engine.toolchain import Compiler, find_toolchain
from aitbuild.errors import Error
from aitbuild.manifest.target import builtin_targets


@dataclass(frozen=True)
class TargetState:
    name: str
    cannot_build: str | None  # why not, and what to install
    cannot_run: str | None


@dataclass(frozen=True)
class Checkup:
    found: dict[str, str]
    missing: list[str]  # each says how to get it
    targets: list[TargetState]
    auto: str | None


def examine() -> Checkup:
    found = {"aitbuild": __version__, "Python": platform.python_version()}
    missing = []
    for package, use in (("torch", "every build"), ("scons", "every build"), ("transformers", "model.huggingface")):
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            missing.append(f"{use} needs the {package} package: pip install {package}")
    targets = []
    for name in builtin_targets():
        target, failure = resolve_target(name, Path()), None
        try:
            toolchain = find_toolchain(target.spec)
            found |= {Path(x.command[0]).name: _identity(x) for x in toolchain.compilers().values()}
        except Error as error:
            missing.append(failure := str(error))
        targets.append(TargetState(name, failure, target.obstacle))
    cache = Cache.at(None).folder.parent
    existing = next(folder for folder in (cache, *cache.parents) if folder.exists())
    found["cache"] = f"{cache}{'' if os.access(existing, os.W_OK) else ', which cannot be written'}"
    runs_any = any(target.cannot_run is None for target in targets)
    auto = resolve_target("auto", Path()).exact_name if runs_any else None
    return Checkup(found, list(dict.fromkeys(missing)), targets, auto)


def _identity(compiler: Compiler) -> str:
    version = re.search(r"(?:version|release) (\d[\d.]*)", compiler.description)
    return f"{version[1] if version else 'of an unknown version'}, at {shutil.which(compiler.command[0])}"
