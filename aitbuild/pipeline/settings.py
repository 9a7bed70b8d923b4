"""What a caller asks for, checked and turned into a job."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from aitbuild.engine.cache import Cache
from aitbuild.manifest.lock import Lock
from aitbuild.manifest.project import Project
from aitbuild.manifest.target import with_cutlass
from aitbuild.pipeline.job import Folders, Job, TargetJob
from aitbuild.support.cores import available_cores
from aitbuild.support.errors import UsageError
from aitbuild.toolchain.compilers import Flags, find_toolchain
from aitbuild.toolchain.machine import NamedTarget, resolve_target


@dataclass(frozen=True)
class Settings:
    manifest: Path
    targets: Sequence[str] = ()  # in place of the manifest's
    jobs: int | None = None
    build_dir: Path | None = None
    cache_dir: Path | None = None
    cache: bool = True
    overrides: Sequence[str] = ()
    verify: bool = True
    prefix: Path | None = None
    locked: bool = False

    def read_project(self) -> Project:
        return Project.read(self.manifest, self.overrides)

    def folders(self, project: Project) -> Folders:
        build = (self.build_dir or project.folder / "build").expanduser().absolute()
        return Folders(build, project.manifest.name, self.prefix and self.prefix.expanduser().absolute())

    def job_count(self) -> int:
        if self.jobs is not None and self.jobs < 1:
            raise UsageError(f"the number of jobs must be at least 1, not {self.jobs}")
        return self.jobs or available_cores()

    def resolve_targets(self, project: Project) -> list[NamedTarget]:
        targets: dict[str, NamedTarget] = {}
        for number, text in enumerate(self.targets or project.manifest.target):
            try:
                target = resolve_target(text, Path.cwd() if self.targets else project.folder)
                target = _with_cutlass(target) if project.manifest.options.cutlass else target
                if targets.setdefault(target.folder_name, target) != target:
                    raise UsageError(f"two different targets would both be built into '{target.folder_name}'")
            except UsageError as error:
                is_manifests = not self.targets and not text.endswith((".yaml", ".yml"))
                raise project.error(("target", number), str(error)) if is_manifests else error from None
        if self.prefix and len(targets) > 1:
            raise UsageError("a prefix holds one target; choose it with -t")
        return list(targets.values())

    def job(self, has_toolchains: bool = True) -> Job:
        project = self.read_project()
        flags = _flags(project)
        parts = tuple(
            TargetJob(
                target,
                tuple(
                    replace(find_toolchain(variant.spec), extra=flags) for variant in target.variants if has_toolchains
                ),
                self.verify and target.obstacle is None,
            )
            for target in self.resolve_targets(project)
        )
        cache = Cache.at(self.cache_dir) if self.cache else None
        return Job(project, self.folders(project), parts, cache, Lock.beside(self.manifest), self.verify)


def _with_cutlass(target: NamedTarget) -> NamedTarget:
    return replace(target, spec=with_cutlass(target.spec), members=tuple(map(_with_cutlass, target.members)))


def _flags(project: Project) -> Flags:
    options = project.manifest.options
    sysroot = [] if options.sysroot is None else [project.path(options.sysroot)]
    if sysroot and not sysroot[0].is_dir():
        raise project.error(("options", "sysroot"), f"{sysroot[0]} is not a folder")
    both = tuple(f"--sysroot={folder}" for folder in sysroot)
    return Flags((*both, *options.cxx_flags), tuple(options.gpu_flags), (*both, *options.link_flags))
