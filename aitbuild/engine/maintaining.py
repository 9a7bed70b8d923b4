"""The commands that work on what a build left: verify and clean."""

import contextlib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from aitbuild.children import call_in_child
from aitbuild.engine import workspace
from aitbuild.engine.driver import run_build
from aitbuild.engine.events import Listener
from aitbuild.engine.model_steps import export_step, verify_library
from aitbuild.engine.settings import Settings
from aitbuild.errors import UsageError
from aitbuild.files import file_errors
from aitbuild.measure.report import Comparison


@dataclass(frozen=True)
class Remote:
    """How to reach the machine that runs a library."""

    via: Sequence[str] = ()  # words before the runner's path
    runner: str | None = None  # its path there, if that differs
    timeout: float | None = None


def verify(settings: Settings, full: bool, remote: Remote, listener: Listener) -> dict[str, list[Comparison]]:
    """Check the libraries as they were built, which needs no compiler. One that is absent is built first."""
    job = settings.job(has_toolchains=False)
    project, folders, targets = job.project, job.folders, [part.target for part in job.targets]
    if remote.runner and len(targets) > 1:
        raise UsageError("a runner serves one target; choose it with -t")
    for target in targets:
        target.require_runnable("verify", remote.via)
    roles = ("runner", "reference", *project.manifest.options.link)
    if not all(folders.published(target)[role].exists() for target in targets for role in roles):
        run_build(replace(settings, verify=False), listener)
    if folders.work.exists() and (reasons := job.ledger().reasons(export_step(job))):
        listener.note(f"checking the library as it was built, though {reasons[0]}")

    results = {}
    with file_errors(), tempfile.TemporaryDirectory() as scratch:
        fresh = Path(scratch, "reference.safetensors")
        if full:
            function = "aitbuild.frontend.exporting:record_full_reference"
            call_in_child(function, project, fresh, doing="running the model in PyTorch", folder=project.folder)
        for target in targets:
            files, subject = folders.published(target), f"{folders.name} for {target.name}"
            runner, reference = (
                [*remote.via, remote.runner or str(files["runner"])],
                fresh if full else files["reference"],
            )
            tolerance = project.manifest.verify.tolerance
            results[target.name] = verify_library(runner, reference, tolerance, subject, remote.timeout)
            listener.verified(target.name, results[target.name])
    return results


def clean(settings: Settings, listener: Listener) -> list[Path]:
    """Remove this model's files for the targets named, or else for all. The cache stays."""
    project = settings.read_project()
    folders = settings.folders(project)
    if settings.prefix:  # which may hold other files too
        [target] = settings.resolve_targets(project)
        paths = [*folders.published(target).values(), folders.work]
    elif settings.targets:
        targets = settings.resolve_targets(project)
        paths = [*map(folders.prefix, targets), *map(folders.work_for, targets)]
    else:
        # Only what a build made: with --build-dir, a folder of the model's name may hold the user's own files.
        paths = [*(folders.build / folders.name / path.name for path in folders.work.glob("targets/*")), folders.work]
    present = [path for path in paths if path.exists()]
    if present:
        with file_errors(), workspace.locked(folders, listener):
            for path in present:
                workspace.remove(path)
            with contextlib.suppress(OSError):
                (folders.build / folders.name).rmdir()
    return present
