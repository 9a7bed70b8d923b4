"""`aitbuild profile`."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from aitbuild.engine.events import Listener
from aitbuild.formats import export_files
from aitbuild.formats.origins import read_origins
from aitbuild.measure import inputs, profiles
from aitbuild.measure.probe import Probe
from aitbuild.pipeline import plan_step
from aitbuild.pipeline.probe_steps import Device, build_probe, probing_job
from aitbuild.pipeline.settings import Settings
from aitbuild.pipeline.stage_runner import running_stages
from aitbuild.pipeline.stages import first_stage
from aitbuild.support.files import write_text


def profile(
    settings: Settings,
    device: Device,
    functions: Sequence[str],
    dims: Sequence[str],
    trace: Path | None,
    listener: Listener,
) -> tuple[list[profiles.Profile], Path]:
    job = probing_job(settings.job(), device, "profile")
    part = job.only_target("profile")
    folder = job.folders.work_for(part.target)
    with running_stages(job, settings.job_count(), listener) as stages:
        stages.run(first_stage)
        program = plan_step.lowered(job, part.target)
        timed = inputs.chosen_calls(program.module.functions, job.project.manifest, functions, dims)
        origins = read_origins(job.folders.export / export_files.ORIGINS)
        with contextlib.closing(Probe(build_probe(stages, part, program, {}), device.via, device.threads)) as probe:
            found = [profiles.measure(probe, call, origins) for call in timed]
        write_text(folder / plan_step.PROFILE, profiles.to_json(found))
        write_text(trace := trace or folder / "trace.json", profiles.to_trace(found))
    return found, trace
