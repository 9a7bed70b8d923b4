"""`aitbuild bench`."""

from collections.abc import Sequence

from aitbuild import export_files
from aitbuild.children import call_in_child
from aitbuild.engine.driver import run_build
from aitbuild.engine.events import Listener
from aitbuild.engine.settings import Settings
from aitbuild.errors import Error
from aitbuild.ir.module import Module
from aitbuild.measure import inputs, latency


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
