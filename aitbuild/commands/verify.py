"""`aitbuild verify`: checks what a build left."""

import json
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from aitbuild.commands.build import run_build
from aitbuild.engine.events import Listener
from aitbuild.formats import export_files
from aitbuild.formats.comparisons import Comparison
from aitbuild.formats.signature import GENERATOR
from aitbuild.pipeline.check_steps import check_graph_against, verify_library
from aitbuild.pipeline.export_step import export_step
from aitbuild.pipeline.facts import own_code
from aitbuild.pipeline.job import Job
from aitbuild.pipeline.plan_step import plan_step
from aitbuild.pipeline.settings import Settings
from aitbuild.support.children import call_in_child
from aitbuild.support.errors import Error, UsageError
from aitbuild.support.files import file_errors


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
    roles = ("runner", "reference", "metadata", *project.manifest.options.link)
    if not all(folders.published(target)[role].exists() for target in targets for role in roles):
        run_build(replace(settings, verify=False), listener)
    has_graph = False  # of the model as it is now
    if folders.work.exists():
        ledger = job.ledger()
        code = own_code(ledger.digests)
        steps = [export_step(job), *(plan_step(job, target, code) for target in targets)]
        reasons = [reason for step in steps for reason in ledger.reasons(step)]
        has_graph = not ledger.reasons(steps[0])
        for key in (assignment.partition("=")[0] for assignment in settings.overrides):
            if any(reason.startswith(f"the manifest's {key}") for reason in reasons):
                raise Error(f"the library was built with another {key}, and verify does not rebuild; build it first")
        if reasons:
            listener.note(f"checking the library as it was built, though {reasons[0]}")

    results = {}
    with file_errors(), tempfile.TemporaryDirectory() as scratch:
        fresh, slack = _record_again(job, Path(scratch), has_graph) if full else (None, None)
        for target in targets:
            files, subject = folders.published(target), f"{folders.name} for {target.name}"
            runner, reference = [*remote.via, remote.runner or str(files["runner"])], fresh or files["reference"]
            tolerance = project.manifest.verify.tolerance
            results[target.name] = verify_library(
                runner, reference, slack, files["answers"], tolerance, subject, remote.timeout
            )
            listener.verified(target.name, results[target.name])
    return results


def _record_again(job: Job, folder: Path, has_graph: bool) -> tuple[Path, Path | None]:
    """Eager's results at many more sizes, and their slack."""
    from aitbuild.formats.arrays import write_arrays  # NumPy is slow to import
    from aitbuild.frontend import entry
    from aitbuild.ir.module import Module
    from aitbuild.measure.recorded import read_recorded

    reference, slack = folder / "reference.safetensors", folder / "slack.safetensors"
    graph = job.folders.export / export_files.GRAPH if has_graph else None
    metadata = json.loads(job.folders.published(job.targets[0].target)["metadata"].read_bytes())
    record = partial(entry.record_full_reference, job.project, reference, graph, GENERATOR in metadata["state"])
    call_in_child(record, doing="running the model in PyTorch", folder=job.project.folder)
    if not has_graph:
        return reference, None
    module = Module.read(job.folders.export / export_files.GRAPH)
    write_arrays(slack, check_graph_against(job, module, read_recorded(reference), {})[0].slack)
    return reference, slack
