"""Everything that one build needs to know, and where its files go."""

from dataclasses import dataclass
from pathlib import Path

from aitbuild.engine.cache import Cache
from aitbuild.engine.ledger import Ledger
from aitbuild.manifest.lock import Lock
from aitbuild.manifest.project import Project
from aitbuild.support.errors import UsageError
from aitbuild.toolchain.compilers import Toolchain
from aitbuild.toolchain.machine import NamedTarget


@dataclass(frozen=True)
class Folders:
    build: Path
    name: str
    chosen_prefix: Path | None = None

    @property
    def work(self) -> Path:
        return self.build / "aitbuild-work" / self.name  # no model can have that name, since it has a hyphen

    @property
    def export(self) -> Path:
        return self.work / "export"

    @property
    def checked(self) -> Path:
        return self.work / "checked"

    def work_for(self, target: NamedTarget) -> Path:
        return self.work / "targets" / target.folder_name

    def prefix(self, target: NamedTarget) -> Path:
        return self.chosen_prefix or self.build / self.name / target.folder_name

    def published(self, target: NamedTarget) -> dict[str, Path]:
        return published_files(self.prefix(target), self.name)


def published_files(prefix: Path, name: str) -> dict[str, Path]:
    """Every file that a prefix can hold, by its role."""
    places = {
        "header": f"include/{name}.h",
        "shared": f"lib/lib{name}.so",
        "static": f"lib/lib{name}.a",
        "needs": f"lib/lib{name}.needs",
        "weights": f"lib/{name}.weights",
        "runner": f"bin/{name}-run",
        "cmake": f"lib/cmake/{name}/{name}Config.cmake",
        "pkgconfig": f"lib/pkgconfig/{name}.pc",
        "metadata": f"share/{name}/meta.json",
        "reference": f"share/{name}/reference.safetensors",
        "answers": f"share/{name}/answers.json",
        "verification": f"share/{name}/verification.json",
    }
    return {role: prefix / place for role, place in places.items()}


def record_file(prefix: Path, name: str) -> Path:
    """The list of the files that were published there."""
    return prefix / "share" / name / "published.json"


@dataclass(frozen=True)
class TargetJob:
    target: NamedTarget
    toolchains: tuple[Toolchain, ...]  # one for each of the target's variants
    verifies: bool


@dataclass(frozen=True)
class Job:
    project: Project
    folders: Folders
    targets: tuple[TargetJob, ...]
    cache: Cache | None
    lock: Lock
    requires_match: bool  # whether a graph that differs from eager fails the build
    watches_operators: bool = False  # every operator's result is an output

    def only_target(self, command: str) -> TargetJob:
        if len(self.targets) > 1:
            raise UsageError(f"{command} takes one target; choose it with -t")
        return self.targets[0]

    def ledger(self) -> Ledger:
        return Ledger(self.folders.work, self.cache, self.project.folder)
