"""How a checkpoint is loaded for a task."""

from collections import Counter
from typing import Any

import torch
from torch import nn

from aitbuild.frontend.model import sentence_models
from aitbuild.frontend.model.hub_files import hub_location, hub_options, import_transformers, read_settings
from aitbuild.frontend.tensors import type_name
from aitbuild.manifest.project import Project

_CONFIG_OPTIONS = ("revision", "subfolder", "cache_dir", "token", "local_files_only", "trust_remote_code")


def config_of(project: Project) -> Any:
    """An adapter's is its base's."""
    location, options = hub_location(project), hub_options(project)
    if base := read_settings(location, "adapter_config.json", options).get("base_model_name_or_path"):
        location, options = base, {"trust_remote_code": options.get("trust_remote_code")}
    given = {name: options[name] for name in _CONFIG_OPTIONS if options.get(name) is not None}
    return import_transformers().AutoConfig.from_pretrained(location, **given)


def class_for_task(project: Project) -> str:
    assert project.manifest.task is not None
    if project.manifest.task.kind == "embed":
        return sentence_models.CLASS_NAME
    if project.manifest.task.kind == "transcribe":
        if (kind := config_of(project).model_type) != "whisper":
            raise project.error(("task",), f"`transcribe` takes Whisper, and this model is a {kind}")
        return "AutoModelForSpeechSeq2Seq"
    return "AutoModelForSeq2SeqLM" if config_of(project).is_encoder_decoder else "AutoModelForCausalLM"


def type_for_task(project: Project) -> str:
    """float32, in which a half checkpoint's tokens do not hang on rounding, unless `precision` is its own type."""
    precision = project.manifest.options.precision
    return precision if precision and precision == saved_type(project) else "float32"


def saved_type(project: Project) -> str:
    return type_name(getattr(config_of(project), "dtype", None) or torch.float32)


def merge_adapters(model: nn.Module) -> None:
    """Adds each of peft's adapters to its layer's weight. One on a tied weight stays apart, as the tie must hold."""
    uses = Counter(id(x) for _, x in model.named_parameters(remove_duplicate=False))
    layers: list[tuple[str, Any]] = [(path, x) for path, x in model.named_modules() if hasattr(x, "get_base_layer")]
    for path, layer in layers:
        base = layer.get_base_layer()
        is_plain_lora = hasattr(layer, "lora_A") and not any(map(_is_conditional, layer.lora_variant.values()))
        if is_plain_lora and layer.base_layer is base and uses[id(getattr(base, "weight", None))] == 1:
            layer.merge()
            model.set_submodule(path, base)


def _is_conditional(variant: object) -> bool:
    """DoRA merges. Other variants depend on their input."""
    return not type(variant).__name__.startswith("Dora")
