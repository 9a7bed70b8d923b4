"""A whole build."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aitbuild.engine.events import Listener, StepRun
from aitbuild.engine.ledger import Ledger
from aitbuild.engine.step import Step
from aitbuild.formats.comparisons import Comparison, unchecked_outputs
from aitbuild.formats.loading_report import LoadingReport
from aitbuild.formats.plan import Plan
from aitbuild.formats.quantisation_report import QuantisationReport, read_report
from aitbuild.pipeline import build_folder, check_steps, plan_step, publish_steps
from aitbuild.pipeline.facts import own_files
from aitbuild.pipeline.job import Job, TargetJob
from aitbuild.pipeline.settings import Settings
from aitbuild.pipeline.stage_runner import pending, running_stages
from aitbuild.pipeline.stages import first_stage, second_stage
from aitbuild.support.errors import Error
from aitbuild.support.files import PathLike, data_folder, file_errors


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
    checkpoints: list[str] = field(default_factory=list)  # the files that its weights were read from
    random_weights: list[str] = field(default_factory=list)  # those that the model's own code drew at random
    quantisation: QuantisationReport | None = None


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
    locked: bool = False,
) -> list[Artifact]:
    """Build a manifest, as the command line does. `overrides` holds KEY=VALUE texts, as for --set."""
    targets = [target] if isinstance(target, str | os.PathLike) else target or []
    build_folder, cache_folder = (None if folder is None else Path(folder) for folder in (build_dir, cache_dir))
    names = [os.fspath(name) for name in targets]
    settings = Settings(
        Path(manifest), names, jobs, build_folder, cache_folder, cache, overrides, verify, locked=locked
    )
    return run_build(settings, Listener()).artifacts


def run_build(settings: Settings, listener: Listener) -> Outcome:
    job = settings.job()
    for reason in filter(None, (part.target.unused_gpu for part in job.targets)):
        listener.note(f"warning: `auto` builds for the CPU, since {reason}")
    with running_stages(job, settings.job_count(), listener) as stages:
        prefixes = [publish_steps.prefix_of(job, part, stages.ledger.digests) for part in job.targets]
        for prefix in prefixes:
            prefix.require_free(publish_steps.roles(job))
        stages.run(first_stage)
        if settings.locked:
            _require_tuned(job)
        stages.run(second_stage)
        build_folder.remove_unused(job, stages.steps)
        for prefix in prefixes:
            prefix.keep_only(publish_steps.roles(job))
        artifacts = [_artifact(job, part, stages.runs) for part in job.targets]
    if mismatch := check_steps.graph_mismatch(job) or check_steps.excess_error(job):
        listener.note(f"warning: {mismatch}")
    for part, artifact in zip(job.targets, artifacts, strict=True):
        if artifact.verification is not None and any(run.kind == "verify" for run in artifact.steps):
            listener.verified(artifact.target, artifact.verification)
        elif settings.verify and not part.verifies:
            _note_unverified(job, part, listener)
    return Outcome(artifacts, stages.runs, partial(_sources, job, stages.ledger, stages.steps))


def _note_unverified(job: Job, part: TargetJob, listener: Listener) -> None:
    unchecked = ", ".join(unchecked_outputs(check_steps.read_report(job.folders.checked / check_steps.GRAPH_REPORT)))
    graph = f"the graph's check compared nothing of {unchecked}" if unchecked else "the graph matches eager PyTorch"
    listener.note(
        f"{part.target.name}: {graph}; the library's verification did not run, since {part.target.obstacle}; "
        "run `aitbuild verify` where it can"
    )


def dry_run(settings: Settings) -> list[StepRun]:
    """The steps that would run, or may. Where the plan may change, the last plan's kernels stand in for the next's."""
    job = settings.job()
    with file_errors():
        ledger = job.ledger()
        steps = first_stage(job, ledger.digests)
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # there is no readable plan yet
            steps += second_stage(job, ledger.digests)
        return [StepRun(step.kind, step.subject, step.target, reasons, []) for step, reasons in pending(steps, ledger)]


def _require_tuned(job: Job) -> None:
    plans = (Plan.read(job.folders.work_for(part.target) / plan_step.PLAN) for part in job.targets)
    if missing := [entry for plan in plans for entry in plan.untuned]:
        heading = f"--locked was given, and {job.lock.path} lacks these entries; `aitbuild tune` adds them:"
        raise Error("\n  ".join([heading, *missing]))


def _sources(job: Job, ledger: Ledger, steps: list[Step]) -> list[Path]:
    compilers = (compiler for part in job.targets for compiler in part.toolchains[0].compilers().values())
    files = [
        *(path for step in steps for path in ledger.files_read(step)),
        *map(Path, own_files()),
        *(path for step in steps for path in step.inputs.values() if not path.is_relative_to(job.folders.work)),
        *(path for compiler in compilers for path in compiler.programs),
        *(variant.file for part in job.targets for variant in part.target.variants if variant.file),
        job.lock.path.absolute(),
        *(data_folder("static") / "integration").glob("*.in"),
    ]
    return [path for path in dict.fromkeys(files) if path.exists()]


def _artifact(job: Job, part: TargetJob, runs: list[StepRun]) -> Artifact:
    target, manifest = part.target, job.project.manifest
    files, loading = job.folders.published(target), LoadingReport.read(job.folders.export)
    return Artifact(
        manifest.name,
        target.name,
        job.folders.prefix(target),
        files["shared" if "shared" in manifest.options.link else "static"],
        files["header"],
        files["runner"],
        check_steps.read_report(job.folders.work_for(target) / check_steps.REPORT) if part.verifies else None,
        [run for run in runs if run.target in ("", target.folder_name)],
        loading.checkpoints,
        loading.random_weights,
        read_report(job.folders.checked / check_steps.QUANTISATION),
    )
