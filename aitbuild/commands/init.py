"""`aitbuild init`: a first manifest for a model."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from aitbuild.frontend import entry
from aitbuild.manifest import consistency
from aitbuild.manifest.document import Document
from aitbuild.manifest.drafting import Draft, identifier_from, manifest_text
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest, is_text
from aitbuild.support.children import call_in_child
from aitbuild.support.errors import UsageError
from aitbuild.support.files import file_errors, write_text


def write_manifest(model: str, path: Path, overrides: Sequence[str], replaces: bool, picks_task: bool) -> Draft:
    if os.path.lexists(path) and not replaces:
        raise UsageError(f"{path} exists; choose another file with -o, or replace it with --force")
    folder = path.absolute().parent
    key, value, name = _meaning(model, folder)
    document = Document(model, {"name": identifier_from(name), "model": {key: value}}, {("model",): "init"}, is_text)
    for assignment in overrides:
        if not assignment.startswith(("name=", "model.")):
            raise UsageError(f"--set {assignment}: init takes only name and the keys under model")
        document.override(assignment)
    with file_errors():
        folder.mkdir(parents=True, exist_ok=True)
        project = Project(
            document.validate(Manifest, consistency.missing_files(document.data, folder)), folder, document
        )
        draft = call_in_child(partial(entry.draft, project, picks_task), doing="running the model", folder=folder)
        write_text(path, manifest_text(project.manifest.name, draft))
    return draft


def _meaning(model: str, folder: Path) -> tuple[str, str, str]:
    """The key under `model`, its value, and what to name the library after."""

    def from_folder(file: str) -> str:
        file = os.path.expanduser(file)
        return file if os.path.isabs(file) else os.path.relpath(file, folder)

    if message := consistency.foreign_format(model):
        raise UsageError(message)
    location, colon, function = model.rpartition(":")
    if model.endswith(".pt2"):
        return "exported", from_folder(model), Path(model).stem
    if os.path.isdir(os.path.expanduser(model)):
        return "huggingface", from_folder(model), Path(model).resolve().name
    if colon and "/" not in function:
        source = f"{from_folder(location)}:{function}" if location.endswith(".py") else model
        return "source", source, function if function[:1].isupper() else Path(location).stem
    if model.endswith(".py"):
        raise UsageError(f"name the class or the function that gives the model, as in {model}:make_model")
    if model.endswith((".pt", ".pth", ".bin", ".safetensors")):
        raise UsageError(f"weights need their model: aitbuild init FILE.py:NAME --set model.weights={model}")
    return "huggingface", model, model.rpartition("/")[2]
