"""The step that loads and traces the model, in a child process whose reads are observed."""

import json
import re
import sys
from dataclasses import replace
from functools import partial

from aitbuild.engine.observations import Observations
from aitbuild.engine.step import Step
from aitbuild.formats import export_files
from aitbuild.formats.loading_report import LoadingReport, quoted
from aitbuild.manifest.project import Project
from aitbuild.pipeline.facts import manifest_facts
from aitbuild.pipeline.job import Job
from aitbuild.support.children import call_in_child, child_environment
from aitbuild.support.files import PACKAGE

_HUB_FILE = re.compile(r".*/models--([^/]+)/snapshots/([0-9a-f]{12})[0-9a-f]*/(.+)")


def export_step(job: Job) -> Step:
    project, folder = job.project, job.folders.export
    keys = project.manifest.model_dump(
        by_alias=True, mode="json", include={"model", "inputs", "dims", "outputs", "verify", "task", "tokenizer"}
    )
    del keys["verify"]["tolerance"]
    functions = {name: repr(spec) for name, spec in project.manifest.functions.items()}
    keys |= {"functions": functions, "constants": repr(project.manifest.constants)}
    if quantize := (options := project.manifest.options).quantize:
        wanted = quantize.model_dump(include={"weights", "group", "keep", "activations"})
        keys["options"] = {"quantize": wanted, "keep_float32": options.keep_float32}
    if project.manifest.task:  # the type in which the checkpoint is loaded follows from it
        keys.setdefault("options", {})["precision"] = options.precision
    if options.max_loop_steps:
        keys.setdefault("options", {})["max_loop_steps"] = options.max_loop_steps
    keys["operators"] = {name: spec.scratch_bytes for name, spec in project.manifest.operators.items()}
    order = [*keys["model"]["args"], *keys["inputs"], *keys["dims"], *functions]
    facts = manifest_facts(keys) | {
        "the order of the manifest's keys": json.dumps(order),
        "the manifest's folder": str(project.folder),
        "the Python environment": json.dumps(
            [sys.prefix, sys.version, child_environment()["PYTHONPATH"], str(PACKAGE)]
        ),
    }

    def remark() -> str:
        printed = LoadingReport.read(folder).printed
        return quoted(printed) if printed else ""

    names = (*export_files.ALL, export_files.WATCHES) if job.watches_operators else export_files.ALL
    outputs = tuple(folder / name for name in (*names, *(export_files.OF_TASKS if project.manifest.has_tables else ())))
    run, reload = partial(_export, job, may_reuse_trace=False), partial(_export, job, may_reuse_trace=True)
    return Step("export", project.manifest.name, outputs, run, facts=facts, remark=remark, reload=reload)


def _export(job: Job, may_reuse_trace: bool) -> Observations:
    # A build with nothing to do should not pay for importing these.
    from aitbuild.engine.observer.dependencies import declared_files, dependencies
    from aitbuild.engine.observer.preloading import observing
    from aitbuild.engine.observer.weight_files import weight_files
    from aitbuild.frontend import entry

    project, folder, own_files = job.project, job.folders.export, job.folders.work.parent
    declared = declared_files(map(project.path, project.manifest.model.depends), own_files)
    with observing() as observer:
        report, is_reload = call_in_child(
            partial(entry.export, project, folder, may_reuse_trace, job.watches_operators),
            doing="exporting the model",
            folder=project.folder,
            variables=observer.variables,
        )
        records = observer.records()
    replace(report, checkpoints=[_known_as(file, project) for file in weight_files(records)]).write(folder)
    return replace(dependencies(records, own_files, declared), is_reload=is_reload)


def _known_as(file: str, project: Project) -> str:
    """Relative to the manifest, or by its model's name and commit on the hub."""
    if match := _HUB_FILE.fullmatch(file):
        return f"{match[1].replace('--', '/')}@{match[2]}/{match[3]}"
    return file.removeprefix(f"{project.folder}/")
