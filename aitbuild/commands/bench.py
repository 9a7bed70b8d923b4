"""`aitbuild bench`."""

from collections.abc import Sequence
from functools import partial

from aitbuild.commands.build import run_build
from aitbuild.engine.events import Listener
from aitbuild.formats import export_files
from aitbuild.ir.module import Module
from aitbuild.measure import inputs, latency
from aitbuild.measure.recorded import read_recorded
from aitbuild.pipeline import check_steps
from aitbuild.pipeline.settings import Settings
from aitbuild.support.children import call_in_child
from aitbuild.support.errors import Error


def bench(
    settings: Settings, threads: int, functions: Sequence[str], dims: Sequence[str], calls: int, listener: Listener
) -> list[latency.Race]:
    job = settings.job()
    target, project = job.only_target("bench").target, job.project
    if target.obstacle:
        raise Error(f"cannot bench {target.name} here: {target.obstacle}; its runner has a `bench` of its own")
    run_build(settings, listener)
    module = Module.read(job.folders.export / export_files.GRAPH)
    timed = inputs.chosen_calls(module.functions, project.manifest, functions, dims)
    library = job.folders.work_for(target) / job.folders.published(target)["shared"].name
    reference = job.folders.export / export_files.REFERENCE
    noise = float(read_recorded(job.folders.checked / check_steps.SLACK).get("0/noise", 0))
    race = partial(latency.race, project, library, reference, timed, calls, threads, noise)
    return call_in_child(race, doing="timing the model", folder=project.folder)
