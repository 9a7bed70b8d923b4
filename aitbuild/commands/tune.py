"""`aitbuild tune`."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from aitbuild.engine.events import Listener, StepRun
from aitbuild.library.program import Program
from aitbuild.manifest.lock import Lock, Parameters, Place
from aitbuild.measure.probe import Probe
from aitbuild.measure.timings import Timings
from aitbuild.measure.tuner import Case, Ranking, Tuner
from aitbuild.pipeline import plan_step
from aitbuild.pipeline.job import TargetJob
from aitbuild.pipeline.probe_steps import Device, build_probe, probing_job
from aitbuild.pipeline.settings import Settings
from aitbuild.pipeline.stage_runner import StageRunner, running_stages
from aitbuild.pipeline.stages import first_stage

_MOST_TRIED = 14  # for one kernel at one size, in the cost model's order


@dataclass(frozen=True)
class Tuned:
    rankings: dict[str, list[Ranking]]  # by target
    postponed: int  # cases that the budget did not reach
    lock: Path


def tune(settings: Settings, device: Device, budget: float, listener: Listener) -> Tuned:
    job = probing_job(settings.job(), device, "tune")
    rankings: dict[str, list[Ranking]] = {}
    postponed = 0
    with running_stages(job, settings.job_count(), listener) as stages:
        stages.run(first_stage)
        for part in job.targets:
            rankings[part.target.name], left = _tune(stages, part, device, budget)
            postponed += left
    return Tuned(rankings, postponed, job.lock.path)


def _tune(stages: StageRunner, part: TargetJob, device: Device, budget: float) -> tuple[list[Ranking], int]:
    job, target, listener = stages.job, part.target, stages.listener
    untuned = replace(job, lock=replace(job.lock, targets={}))  # candidates are checked against the cost model's
    program = plan_step.lowered(untuned, target)
    cases, sources = cases_of(program)
    built = build_probe(stages, part, program, sources)
    rankings: list[Ranking] = []
    with contextlib.ExitStack() as stack:
        probe = stack.enter_context(contextlib.closing(Probe(built, device.via, device.threads)))
        timings = stack.enter_context(
            contextlib.closing(Timings(job.cache.timings if job.cache else None, listener.note))
        )
        tuner = Tuner(probe, timings, budget, device.timeout, listener.left_out)
        listener.expect(len(cases))
        try:
            for case in cases:
                listener.started("time", subject := ", ".join(case.place))
                ranking = tuner.rank(case)
                rankings += [ranking] if ranking else []
                is_cached, seconds = (not ranking.timed, ranking.took) if ranking else (False, 0.0)
                listener.finished(StepRun("time", subject, target.folder_name, [], [], is_cached, seconds))
        finally:
            winners = {(x.kernel, x.bucket): x.winner for x in rankings}
            Lock.read(job.lock.path).write(target.exact_name, probe.device, winners)
    return rankings, len(cases) - len(rankings)


def cases_of(program: Program) -> tuple[list[Case], dict[str, str]]:
    """One for each entry that the lock file needs, from the fewest rows up; and their candidates' sources."""
    cases: dict[Place, tuple[int, Case]] = {}
    sources: dict[str, str] = {}
    for number, (_, launch) in enumerate(program.launches(0)):
        for choice in launch.choices:
            if choice.is_typical and choice.place not in cases:
                tried: dict[str, Parameters] = {}
                for candidate in choice.candidates:
                    if len(tried) < _MOST_TRIED:
                        source = launch.generated.write(candidate)  # two may give the same one
                        sources[source.name] = source.text
                        tried.setdefault(source.name, candidate.parameters)
                cases[choice.place] = choice.last_row, Case(choice.place, number, choice.sizes, tried)
    return [case for _, case in sorted(cases.values(), key=lambda pair: pair[0])], sources
