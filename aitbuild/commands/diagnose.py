"""`aitbuild diagnose`: builds a library that shows every operator's result, and looks for the first bad one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from aitbuild.engine.events import Listener
from aitbuild.formats import export_files
from aitbuild.formats.comparisons import tolerance_for
from aitbuild.formats.origins import read_watches
from aitbuild.loader.channel import Channel
from aitbuild.loader.remote import RemoteModel
from aitbuild.measure.diagnosis import Finding, diagnose
from aitbuild.pipeline import check_steps
from aitbuild.pipeline.job import Folders
from aitbuild.pipeline.settings import Settings
from aitbuild.pipeline.stage_runner import running_stages
from aitbuild.pipeline.stages import first_stage, second_stage


def find_first_fault(settings: Settings, via: Sequence[str], listener: Listener) -> Finding | None:
    whole_runner = ("options.link=static", "options.weights=embedded")  # one file, which can be sent elsewhere
    overrides = [*settings.overrides, *whole_runner]
    if (quantize := settings.read_project().manifest.options.quantize) and quantize.activations:
        overrides.append("options.quantize.activations=")  # whose noise would hide a layer's fault
    job = replace(settings, overrides=overrides, verify=False).job()
    job = replace(job, folders=Folders(job.folders.work / "diagnosis", job.folders.name), watches_operators=True)
    target, manifest = job.only_target("diagnose").target, job.project.manifest
    target.require_runnable("diagnose", via)
    with running_stages(job, settings.job_count(), listener) as stages:
        stages.run(first_stage)
        stages.run(second_stage)
        files, watches = job.folders.published(target), read_watches(job.folders.export / export_files.WATCHES)
        with RemoteModel(partial(Channel.to_program, files["runner"], ["serve"], via)) as model:
            reference = (job.folders.export / export_files.REFERENCE, job.folders.checked / check_steps.SLACK)
            tolerance = tolerance_for(model.metadata["precision"], manifest.verify.tolerance)
            finding = diagnose(model, reference, watches, tolerance)
    if finding is None or not finding.keep_float32:
        return finding
    return replace(finding, keep_float32=list(dict.fromkeys([*manifest.options.keep_float32, *finding.keep_float32])))
