"""The commands that time a model on its device: tune, profile and bench."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from aitbuild import export_files
from aitbuild.children import call_in_child
from aitbuild.codegen.program import Program
from aitbuild.engine import model_steps
from aitbuild.engine.driver import run_build
from aitbuild.engine.events import Listener, StepRun
from aitbuild.engine.job import Job, TargetJob
from aitbuild.engine.probe_steps import build_probe
from aitbuild.engine.settings import Settings
from aitbuild.engine.stages import first_stage
from aitbuild.engine.staging import Staging, staging
from aitbuild.errors import Error, UsageError
from aitbuild.files import write_text
from aitbuild.ir.module import Module
from aitbuild.manifest.lock import Lock, Place
from aitbuild.measure import inputs, latency, profiles
from aitbuild.measure.probe import Probe
from aitbuild.measure.timings import Timings
from aitbuild.measure.tuner import Case, Ranking, Tuner
from aitbuild.origins import read_origins
from aitbuild.schedule.candidates import parameters_of

_MOST_TRIED = 18  # for one kernel at one size, in the cost model's order


@dataclass(frozen=True)
class Device:
    """Where and how a model is timed."""

    via: Sequence[str] = ()
    threads: int = 0
    timeout: float | None = None


@dataclass(frozen=True)
class Tuned:
    rankings: dict[str, list[Ranking]]  # by target
    postponed: int  # cases that the budget did not reach
    lock: Path


def tune(settings: Settings, device: Device, budget: float, listener: Listener) -> Tuned:
    job = _runnable(settings.job(), device, "tune")
    rankings: dict[str, list[Ranking]] = {}
    postponed = 0
    with staging(job, settings.job_count(), listener) as stages:
        stages.run(first_stage)
        for part in job.targets:
            rankings[part.target.name], left = _tune(stages, part, device, budget)
            postponed += left
    return Tuned(rankings, postponed, job.lock.path)


def _tune(stages: Staging, part: TargetJob, device: Device, budget: float) -> tuple[list[Ranking], int]:
    job, target, listener = stages.job, part.target, stages.listener
    untuned = replace(job, lock=replace(job.lock, targets={}))  # candidates are checked against the cost model's
    program = model_steps.lowered(untuned, target)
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
    for number, launch in enumerate(program.launches[0]):
        for choice in launch.choices:
            if choice.is_typical and choice.place not in cases:
                written = {launch.generated.write(x): parameters_of(x) for x in choice.candidates[:_MOST_TRIED]}
                sources |= {source.name: source.text for source in written}
                tried = {source.name: parameters for source, parameters in written.items()}
                cases[choice.place] = choice.last_row, Case(choice.place, number, choice.sizes, tried)
    return [case for _, case in sorted(cases.values(), key=lambda pair: pair[0])], sources


def profile(
    settings: Settings, device: Device, dims: Sequence[str], trace: Path | None, listener: Listener
) -> tuple[list[profiles.Profile], Path]:
    job = _runnable(settings.job(), device, "profile")
    part = job.only_target("profile")
    folder = job.folders.work_for(part.target)
    with staging(job, settings.job_count(), listener) as stages:
        stages.run(first_stage)
        program = model_steps.lowered(job, part.target)
        all_sizes = inputs.chosen_sizes(program.module.signature.dims, job.project.manifest, dims)
        origins = read_origins(job.folders.export / export_files.ORIGINS)
        with contextlib.closing(Probe(build_probe(stages, part, program, {}), device.via, device.threads)) as probe:
            found = [profiles.measure(probe, sizes, origins) for sizes in all_sizes]
        write_text(folder / model_steps.PROFILE, profiles.to_json(found))
        write_text(trace := trace or folder / "trace.json", profiles.to_trace(found))
    return found, trace


def bench(settings: Settings, threads: int, dims: Sequence[str], calls: int, listener: Listener) -> list[latency.Race]:
    job = settings.job()
    target, project = job.only_target("bench").target, job.project
    if target.obstacle:
        raise Error(f"cannot bench {target.name} here: {target.obstacle}; its runner has a `bench` of its own")
    run_build(settings, listener)
    signature = Module.read(job.folders.export / export_files.GRAPH).signature
    all_sizes = inputs.chosen_sizes(signature.dims, project.manifest, dims)
    library = job.folders.work_for(target) / job.folders.published(target)["shared"].name
    races: list[latency.Race] = call_in_child(
        "aitbuild.measure.latency:race",
        *(project, library, job.folders.export / export_files.REFERENCE, all_sizes, calls, threads),
        doing="timing the model",
        folder=project.folder,
    )
    return races


def _runnable(job: Job, device: Device, command: str) -> Job:
    for target in (part.target for part in job.targets):
        if target.members:
            names = " and ".join(f"-t {member.name}" for member in target.members)
            raise UsageError(f"{command} takes one machine's target at a time: use {names}")
        target.require_runnable(command, device.via)
    return job
