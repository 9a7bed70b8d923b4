"""Running stages of steps in a locked build folder."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aitbuild.engine.events import Listener, StepRun
from aitbuild.engine.jobserver import makes_pipe
from aitbuild.engine.ledger import Ledger
from aitbuild.engine.scons_run import Request, run_scons
from aitbuild.engine.step import Step
from aitbuild.pipeline import build_folder
from aitbuild.pipeline.job import Job
from aitbuild.pipeline.stages import Stage, tools_for
from aitbuild.support.files import file_errors


@dataclass
class StageRunner:
    job: Job
    listener: Listener
    ledger: Ledger
    _jobs: int
    _lock: int
    _slots: int | None
    steps: list[Step] = field(default_factory=list)  # of the stages so far
    runs: list[StepRun] = field(default_factory=list)

    def run(self, stage: Stage) -> None:
        digests = self.ledger.digests
        self.steps += (steps := stage(self.job, digests))
        if waiting := pending(steps, self.ledger):  # starting SCons costs more than finding that there is nothing to do
            self.listener.expect(len(waiting))
            self.job.folders.work.mkdir(exist_ok=True)
            build_folder.remove_temporaries(self.job)
            for part in (part for part in self.job.targets if part.toolchains):
                tools_for(self.job, part, digests).link_static_folder()
            digests.save()
            request = Request(self.job.folders.work, self.job.ledger, partial(stage, self.job))
            self.runs += run_scons(request, self._jobs, self._lock, self._slots, self.listener)
            digests.reload()


@contextlib.contextmanager
def running_stages(job: Job, jobs: int, listener: Listener) -> Iterator[StageRunner]:
    with makes_pipe() as slots, file_errors(), build_folder.locked(job.folders, listener) as lock:
        yield (stages := StageRunner(job, listener, job.ledger(), jobs, lock, slots))
        stages.ledger.digests.save()
        if job.cache and any(run.kind == "compile" and not run.is_cached for run in stages.runs):
            job.cache.prune()


def pending(steps: list[Step], ledger: Ledger) -> list[tuple[Step, list[str]]]:
    """The steps that are out of date, and those that may be once the others have run."""
    found = []
    may_change: set[Path] = set()
    snapshot = ledger.snapshot()
    for step in steps:
        waits_on = [f"{name} may change" for name, path in step.inputs.items() if path in may_change]
        if reasons := waits_on or ledger.reasons(step, snapshot):
            found.append((step, reasons))
            may_change.update(step.outputs)
    return found
