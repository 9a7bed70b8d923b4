"""Finds the tokenizer that a manifest asks for."""

from typing import Any

from aitbuild.frontend.model.hub_files import (
    download_options,
    find_file,
    hub_location,
    hub_options,
    import_transformers,
    read_settings,
)
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.project import Project
from aitbuild.manifest.reading import decode

_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "tokenizer.model", "spiece.model", "sentencepiece.bpe.model")


def find_tokenizer(project: Project) -> Any:
    """It is transformers' own, or None if the checkpoint has none."""
    wanted = project.manifest.tokenizer
    with running_user_code("loading the tokenizer"):
        if isinstance(wanted, str):
            return _from_path(project, wanted)
        return _of_checkpoint(project) if wanted is not False and project.manifest.model.huggingface else None


def _from_path(project: Project, text: str) -> Any:
    transformers, path = import_transformers(), project.path(text)
    if path.is_dir() or (path.name == "tokenizer.json" and path.with_name("tokenizer_config.json").exists()):
        return transformers.AutoTokenizer.from_pretrained(path if path.is_dir() else path.parent)
    from tokenizers import Tokenizer

    content = decode(path.read_bytes(), str(path))
    try:
        return transformers.PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(content))
    except Exception as error:  # the only class that tokenizers raises
        raise project.error(("tokenizer",), f"{text} is no tokenizer.json: {error}") from None


def _of_checkpoint(project: Project) -> Any:
    """An adapter may leave the tokenizer to its base."""
    own = hub_location(project), download_options(hub_options(project))
    base = read_settings(own[0], "adapter_config.json", own[1]).get("base_model_name_or_path")
    trust = {name: value for name, value in hub_options(project).items() if name == "trust_remote_code"}
    for location, options in [own, (base, {})] if base else [own]:
        if any(find_file(location, name, options) for name in _FILES):
            return import_transformers().AutoTokenizer.from_pretrained(location, **options, **trust)
    if project.manifest.tokenizer:
        raise project.error(("tokenizer",), f"{own[0]} has no tokenizer; give the path of a tokenizer.json")
    return None
