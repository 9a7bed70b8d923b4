"""For `aitbuild init`: the class that loads all of a Hugging Face checkpoint. `AutoModel` would drop its head."""

import re
from typing import Any

from aitbuild.frontend.model import sentence_models
from aitbuild.frontend.model.hub_files import read_settings, require_peft_for_adapter
from aitbuild.support.errors import Error

_ADAPTER_TASKS = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
}


def saved_class(transformers: Any, location: str, options: dict[str, Any]) -> str | None:
    """None stands for `AutoModel`."""
    require_peft_for_adapter(location, options)
    if sentence_models.is_sentence_model(location, options):
        return sentence_models.CLASS_NAME
    config = read_settings(location, "config.json", options)
    if adapter := read_settings(location, "adapter_config.json", options):
        if name := _ADAPTER_TASKS.get(adapter.get("task_type")):
            return name
        if name := (adapter.get("auto_mapping") or {}).get("base_model_class"):
            return _known_as(transformers, name, location)
        config = config or read_settings(adapter["base_model_name_or_path"], "config.json", {})
    names = config.get("architectures") or []
    if not names and "pretrained_cfg" in config:  # timm names no class
        return "AutoModelForImageClassification" if config.get("num_classes") != 0 else None
    known = (name for name in names if hasattr(transformers, name))
    return next(known, None) or (_known_as(transformers, names[0], location) if names else None)


def _known_as(transformers: Any, name: str, location: str) -> str:
    """A class that was renamed, or that came with the checkpoint's own code, still ends in its task."""
    automatic = re.sub(r"^.*?(For[A-Z]\w*|(?<!Head)Model)$", r"AutoModel\1", name).replace("ModelModel", "Model")
    if found := next((x for x in (name, automatic) if hasattr(transformers, x)), None):
        return found
    advice = "choose one with --set model.class=NAME, or name a function of your own"
    raise Error(f"{location} was saved from the class {name}, which transformers does not have; {advice}")
