"""For `aitbuild init`: the task that a Hugging Face checkpoint was made for, if there is one."""

from dataclasses import replace
from typing import Any

from aitbuild.frontend.model import sentence_models
from aitbuild.frontend.model.hub_files import hub_location, hub_options, import_transformers
from aitbuild.frontend.model.loading import load_model
from aitbuild.frontend.model.saved_classes import saved_class
from aitbuild.frontend.tasks.checkpoints import saved_type
from aitbuild.frontend.tokenizer.loading import find_tokenizer
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.drafting import Draft
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import TaskSpec
from aitbuild.support.errors import Error

_MOST_WIDENED = 1 << 30  # weights; a checkpoint with more keeps its half type


def draft_task(project: Project) -> Draft | None:
    spec = project.manifest.model
    if spec.huggingface is None:
        return None
    with running_user_code("loading the model"):
        transformers = import_transformers()
        name = spec.class_name or saved_class(transformers, hub_location(project), hub_options(project))
        if (kind := _kind_for(name, project, transformers)) is None:
            return None
        own = saved_type(project)
    precision = own if own in ("float16", "bfloat16") else None  # which also loads it in half the memory
    manifest = project.manifest.model_copy(
        update={
            "task": TaskSpec(kind=kind),
            "options": project.manifest.options.model_copy(update={"precision": precision}),
        }
    )
    try:
        loaded = load_model(replace(project, manifest=manifest))
    except Error as error:
        raise type(error)(f"{error}\n  `aitbuild init --no-task` writes a manifest for its forward alone") from None
    assert loaded.task is not None
    task = {"kind": kind, "context": loaded.task.context} | ({"sequences": 1} if kind == "generate" else {})
    is_large = sum(x.numel() for x in loaded.module.parameters()) > _MOST_WIDENED
    model = spec.model_dump(by_alias=True, exclude_defaults=True)
    return Draft(model, {}, {}, task=task, precision=precision if precision and is_large else "")


def _kind_for(class_name: str | None, project: Project, transformers: Any) -> str | None:
    if class_name == sentence_models.CLASS_NAME:
        return "embed" if find_tokenizer(project) else None
    if class_name in ("WhisperForConditionalGeneration", "AutoModelForSpeechSeq2Seq"):
        return "transcribe"
    names = transformers.models.auto.modeling_auto
    generators = {*names.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values(), "AutoModelForCausalLM"}
    generators |= {*names.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.values(), "AutoModelForSeq2SeqLM"}
    return "generate" if class_name in generators else None
