"""`aitbuild accuracy`."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from aitbuild.engine.events import Listener
from aitbuild.manifest.document import suggestion
from aitbuild.manifest.functions import declared_functions
from aitbuild.manifest.project import Project
from aitbuild.manifest.reading import decode
from aitbuild.measure.accuracy import Accuracy, Text, measure
from aitbuild.pipeline.settings import Settings
from aitbuild.pipeline.stage_runner import running_stages
from aitbuild.pipeline.stages import first_stage, unpublished_stage
from aitbuild.support.children import call_in_child
from aitbuild.support.errors import UsageError
from aitbuild.support.files import file_errors


@dataclass(frozen=True)
class TextOptions:
    file: Path
    tokenizer: str | None
    most_tokens: int
    window: int
    function: str | None


def accuracy(settings: Settings, via: Sequence[str], text: TextOptions | None, listener: Listener) -> Accuracy:
    """It publishes nothing, so it also measures a library that is past its tolerance."""
    job = replace(settings, verify=False).job()
    target, project = job.only_target("accuracy").target, job.project
    target.require_runnable("accuracy", via)
    wanted = _text(text, project) if text else None
    with running_stages(job, settings.job_count(), listener) as stages:
        stages.run(first_stage)
        stages.run(unpublished_stage)
        runner = [*via, str(job.folders.work_for(target) / job.folders.published(target)["runner"].name)]
        task = partial(measure, project, job.folders.export, runner, wanted)
        return call_in_child(task, doing="comparing with the original model", folder=project.folder)


def _text(options: TextOptions, project: Project) -> Text:
    with file_errors():
        text = decode(options.file.read_bytes(), str(options.file))
    if options.tokenizer:
        tokenizer = os.path.abspath(options.tokenizer) if os.path.isdir(options.tokenizer) else options.tokenizer
    elif name := project.manifest.model.huggingface:
        tokenizer = str(project.path(name)) if os.path.isdir(project.path(name)) else name
    else:
        raise UsageError("--text needs --tokenizer, with a Hugging Face name or folder, since the manifest names none")
    functions = [function.name for function in declared_functions(project.manifest)]
    if options.function is not None and options.function not in functions:
        raise UsageError(f"there is no function '{options.function}'{suggestion(options.function, functions)}")
    number = functions.index(options.function) if options.function else 0
    return Text(text.replace("\r\n", "\n"), tokenizer, options.most_tokens, options.window, number)
