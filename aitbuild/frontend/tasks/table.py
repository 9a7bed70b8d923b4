"""The tasks by their names in a manifest."""

from typing import Any

from torch import nn

from aitbuild.frontend.tasks.embed import Embed
from aitbuild.frontend.tasks.generate import Generate, GenerateFromSource
from aitbuild.frontend.tasks.task import Task
from aitbuild.frontend.tasks.transcribe import Transcribe
from aitbuild.manifest.project import Project


def task_for(model: nn.Module, tokenizer: Any, project: Project) -> Task:
    assert project.manifest.task is not None
    kind = project.manifest.task.kind
    if kind == "embed":
        return Embed(model, tokenizer, project)
    config: Any = getattr(model, "config", None)
    if not hasattr(model, "generation_config") or (kind == "transcribe" and config.model_type != "whisper"):
        wanted = "a Whisper model" if kind == "transcribe" else "a model of transformers that can generate"
        raise project.error(("task",), f"`{kind}` needs {wanted}, not a {type(model).__name__}")
    if kind == "transcribe":
        return Transcribe(model, project)
    if getattr(model, "main_input_name", "input_ids") != "input_ids":
        raise project.error(("task",), f"`generate` starts from text, and this model takes {model.main_input_name}")
    return (GenerateFromSource if config.is_encoder_decoder else Generate)(model, project)
