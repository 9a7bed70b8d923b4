"""The files of a Hugging Face checkpoint, whether it is a folder or a repository on the hub."""

import importlib.util
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error

_DOWNLOAD_OPTIONS = ("revision", "subfolder", "cache_dir", "token", "local_files_only")


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise Error("model.huggingface needs the transformers package: pip install transformers") from None
    transformers.logging.disable_progress_bar()
    return transformers


def hub_location(project: Project) -> str:
    name = project.manifest.model.huggingface or ""
    return str(project.path(name)) if os.path.isdir(project.path(name)) else name


def hub_options(project: Project) -> dict[str, Any]:
    """Those of `from_pretrained`."""
    return {"revision": project.manifest.model.revision, **project.manifest.model.args}


def find_file(location: str | os.PathLike[str], name: str, options: Mapping[str, Any]) -> str | None:
    """`options` are those of `from_pretrained`."""
    from transformers.utils import cached_file

    lenient = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    found: str | None = cached_file(location, name, **download_options(options), **lenient)
    return found


def read_settings(location: str, name: str | Path, options: Mapping[str, Any]) -> Any:
    """A JSON file's content, which is empty if there is no such file."""
    file = find_file(location, str(name), options)
    try:
        return json.loads(Path(file).read_bytes()) if file else {}
    except ValueError as error:
        raise Error(f"cannot read {file}: {error}") from None


def download_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _DOWNLOAD_OPTIONS if options.get(name) is not None}


def require_peft_for_adapter(location: str | os.PathLike[str], options: Mapping[str, Any]) -> None:
    """Without peft, transformers does not look for an adapter."""
    if find_file(location, "adapter_config.json", options) and importlib.util.find_spec("peft") is None:
        raise Error(f"{location} has an adapter (adapter_config.json), which needs the peft package: pip install peft")
