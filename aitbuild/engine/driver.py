"""A whole build."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from aitbuild.engine import model_steps, workspace
from aitbuild.engine.events import Listener, StepRun
from aitbuild.engine.job import Job, TargetJob
from aitbuild.engine.job_slots import makes_pipe
from aitbuild.engine.ledger import Ledger
from aitbuild.engine.scons_run import run_stage
from aitbuild.engine.settings import Settings
from aitbuild.engine.stages import STAGES, first_stage, second_stage, tools_for
from aitbuild.engine.step import Step
from aitbuild.errors import Error
from aitbuild.files import data_folder
from aitbuild.measure.report import Comparison

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Artifact:
    """What a build made for one target."""

    name: str
    target: str
    prefix: Path
    library: Path  # the shared one, unless only a static one was asked for
    header: Path
    runner: Path
    verification: list[Comparison] | None  # None where it did not run
    steps: list[StepRun]  # that this build ran for it


@dataclass(frozen=True)
class Outcome:
    artifacts: list[Artifact]
    steps: list[StepRun]
    sources: Callable[[], list[Path]]  # every file whose change may change the outputs


def build(
    manifest: PathLike = "build.yaml",
    target: PathLike | Sequence[PathLike] | None = None,
    *,
    jobs: int | None = None,
    build_dir: PathLike | None = None,
    cache_dir: PathLike | None = None,
    cache: bool = True,
    overrides: Sequence[str] = (),
    verify: bool = True,
) -> list[Artifact]:
    """Build a manifest, as the command line does. `overrides` holds KEY=VALUE texts, as for --set."""
    targets = [target] if isinstance(target, str | os.PathLike) else target or []
    build_folder, cache_folder = (None if folder is None else Path(folder) for folder in (build_dir, cache_dir))
    names = [os.fspath(name) for name in targets]
    settings = Settings(Path(manifest), names, jobs, build_folder, cache_folder, cache, overrides, verify)
    return run_build(settings, Listener()).artifacts


def run_build(settings: Settings, listener: Listener) -> Outcome:
    job, jobs = settings.job(), settings.job_count()
    runs: list[StepRun] = []
    steps: list[Step] = []
    with makes_pipe() as slots, file_errors(), workspace.locked(job.folders, listener) as lock:
        ledger = job.ledger()
        for number, stage in enumerate(STAGES):
            steps += (staged := stage(job, ledger.digests))
            # Starting SCons costs more than finding that there is nothing to do.
            if pending := _pending(staged, ledger):
                listener.expect(len(pending))
                _prepare(job, ledger)
                runs += run_stage(job, number, jobs, lock, slots, listener)
                ledger.digests.reload()
        workspace.remove_unused(job, steps)
        ledger.digests.save()
        if job.cache and any(run.kind == "compile" and not run.is_cached for run in runs):
            job.cache.prune()
        artifacts = [_artifact(job, part, runs) for part in job.targets]
    for part, artifact in zip(job.targets, artifacts, strict=True):
        if artifact.verification is not None and any(run.kind == "verify" for run in artifact.steps):
            listener.verified(artifact.target, artifact.verification)
        elif settings.verify and not part.verifies:
            reason = part.target.obstacle
            listener.note(
                f"{artifact.target}: verification did not run, since {reason}; run `aitbuild verify` where it can"
            )
    return Outcome(artifacts, runs, partial(_sources, job, ledger, steps))


def dry_run(settings: Settings) -> list[StepRun]:
    """The steps that would run, or may. Where the plan may change, the last plan's kernels stand in for the next's."""
    job = settings.job()
    with file_errors():
        ledger = job.ledger()
        steps = first_stage(job, ledger.digests)
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # there is no readable plan yet
            steps += second_stage(job, ledger.digests)
        return [StepRun(step.kind, step.subject, step.target, reasons, []) for step, reasons in _pending(steps, ledger)]


@contextlib.contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None


def _pending(steps: list[Step], ledger: Ledger) -> list[tuple[Step, list[str]]]:
    """The steps that are out of date, and those that may be once the others have run."""
    pending = []
    may_change: set[Path] = set()
    for step in steps:
        waits_on = [f"{name} may change" for name, path in step.inputs.items() if path in may_change]
        if reasons := waits_on or ledger.reasons(step):
            pending.append((step, reasons))
            may_change.update(step.outputs)
    return pending


def _sources(job: Job, ledger: Ledger, steps: list[Step]) -> list[Path]:
    compilers = (compiler for part in job.targets for compiler in part.toolchains[0].compilers().values())
    files = [
        *map(Path, (*ledger.files_read(steps[0]), *model_steps.own_files())),
        *(path for step in steps for path in step.inputs.values() if not path.is_relative_to(job.folders.work)),
        *(path for compiler in compilers for path in compiler.programs),
        *(variant.file for part in job.targets for variant in part.target.variants if variant.file),
        *(data_folder("static") / "integration").glob("*.in"),
    ]
    return [path for path in dict.fromkeys(files) if path.exists()]


def _prepare(job: Job, ledger: Ledger) -> None:
    workspace.remove_temporaries(job)
    for part in job.targets:
        tools_for(job, part, ledger.digests).link_static_folder()
    ledger.digests.save()


def _artifact(job: Job, part: TargetJob, runs: list[StepRun]) -> Artifact:
    target, manifest = part.target, job.project.manifest
    files = job.folders.published(target)
    return Artifact(
        manifest.name,
        target.name,
        job.folders.prefix(target),
        files["shared" if "shared" in manifest.options.link else "static"],
        files["header"],
        files["runner"],
        model_steps.read_report(job.folders.work_for(target) / model_steps.REPORT) if part.verifies else None,
        [run for run in runs if run.target in ("", target.folder_name)],
    )
