"""`aitbuild doctor`: what this machine has, what it can build and run, and how to get the rest."""

import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from aitbuild import __version__
from aitbuild.backends.sources import sources_for
from aitbuild.engine.cache import Cache
from aitbuild.manifest.target import builtin_targets
from aitbuild.support.cores import available_cores
from aitbuild.support.errors import Error
from aitbuild.support.files import data_folder
from aitbuild.toolchain.compilers import Compiler, Toolchain, find_toolchain
from aitbuild.toolchain.machine import NamedTarget, resolve_target

_MOST_QUOTED_CHARACTERS = 500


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
    targets, builtin = [], [resolve_target(name, Path()) for name in builtin_targets()]
    with ThreadPoolExecutor(available_cores()) as pool:
        for target, (compilers, failure) in zip(builtin, pool.map(_examine_tools, builtin), strict=True):
            targets.append(TargetState(target.name, failure, target.obstacle))
            found |= compilers
    missing += [target.cannot_build for target in targets if target.cannot_build]
    cache = Cache.at(None).folder.parent
    existing = next(folder for folder in (cache, *cache.parents) if folder.exists())
    found["cache"] = f"{cache}{'' if os.access(existing, os.W_OK) else ', which cannot be written'}"
    runs_any = any(target.cannot_run is None for target in targets)
    auto = resolve_target("auto", Path()).exact_name if runs_any else None
    return Checkup(found, list(dict.fromkeys(missing)), targets, auto)


def _examine_tools(target: NamedTarget) -> tuple[dict[str, str], str | None]:
    """The compilers that were found, and why they cannot build the target, if they cannot."""
    compilers = {}
    try:
        toolchain = find_toolchain(target.spec)
        for role, compiler in toolchain.compilers().items():
            name = "hipcc's clang" if role == "hipcc" else Path(compiler.command[0]).name
            compilers[name] = _identity(compiler)
        _try_building(toolchain)
    except Error as error:
        return compilers, str(error)
    return compilers, None


def _try_building(toolchain: Toolchain) -> None:
    """With a build's own command lines. A compiler that is there may still lack a flag, a header or a library."""
    sources = sources_for(toolchain.target)
    source = f"trial.{sources.kernel_suffix}"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "static").symlink_to(data_folder("static"))
        Path(folder, source).write_text(sources.trial_kernel)
        Path(folder, "sources").mkdir()
        Path(folder, "sources/exports.map").write_text("{ local: *; };\n")
        compiling = (*toolchain.kernel_command(source), "-o", "trial.o")
        linking = (*toolchain.link_command("trial", ["trial.o"]), "-o", "trial.so")
        for command in (compiling, linking):
            finished = subprocess.run(command, cwd=folder, capture_output=True, check=False)
            if finished.returncode:
                output = (finished.stdout + finished.stderr).decode(errors="replace").strip()
                raise Error(f"{command[0]} cannot build a trial kernel: {output[:_MOST_QUOTED_CHARACTERS]}")


def _identity(compiler: Compiler) -> str:
    version = re.search(r"(?:version|release) (\d[\d.]*)", compiler.description)
    return f"{version[1] if version else 'of an unknown version'}, at {shutil.which(compiler.command[0])}"
