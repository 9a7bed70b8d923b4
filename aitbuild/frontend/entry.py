"""What the build runs in a child process. Torch is imported only once reads are being watched."""

import contextlib
import gc
import re
from collections.abc import Iterator
from pathlib import Path

import safetensors

from aitbuild import export_files
from aitbuild.children import collecting_output
from aitbuild.errors import Error
from aitbuild.frontend.watcher import Watcher
from aitbuild.loading_report import LoadingReport, quoted
from aitbuild.manifest.drafting import Draft
from aitbuild.manifest.project import Project
from aitbuild.observations import Observations

_HUB_FILE = re.compile(r".*/models--([^/]+)/snapshots/([0-9a-f]{12})[0-9a-f]*/(.+)")


def export(project: Project, folder: Path, may_reuse_trace: bool, has_taps: bool) -> Observations:
    gc.set_threshold(200_000, 20, 100)  # importing torch makes millions of objects, and none is garbage
    watcher = Watcher(unwatched=folder)
    spec = project.manifest.model
    for name in filter(None, (*spec.depends, spec.exported)):  # torch reads an exported program natively
        watcher.read_tree(project.path(name))
    if spec.weights and project.path(spec.weights).is_dir():
        watcher.list_folder(project.path(spec.weights))
    from aitbuild.frontend.exporting import export_model
    from aitbuild.frontend.loading import load_model

    printed: list[str] = []
    with _quoting_in_errors(printed):
        with collecting_output(printed):
            loaded = load_model(project, watcher.reading_checkpoint)
        files = [str(project.path(spec.exported))] if spec.exported else []
        files = list(dict.fromkeys([*files, *watcher.weight_files]))
        is_reused = export_model(loaded, project, folder, may_reuse_trace and not has_taps, has_taps)
    observations = watcher.finish()
    with safetensors.safe_open(folder / export_files.WEIGHTS, framework="pt") as shipped:
        random = loaded.random_among(shipped.keys())
    LoadingReport([_known_as(file, project) for file in files], random, "\n".join(printed)).write(folder)
    observations.is_reload = is_reused
    return observations


def draft(project: Project) -> Draft:
    from aitbuild.frontend import guessing

    printed: list[str] = []
    with _quoting_in_errors(printed):
        found = guessing.draft(project, lambda: collecting_output(printed))
    found.printed = "\n".join(printed)
    return found


@contextlib.contextmanager
def _quoting_in_errors(printed: list[str]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise (type(error)("\n".join([str(error), quoted("\n".join(printed))])) if printed else error) from None


def _known_as(file: str, project: Project) -> str:
    """Relative to the manifest, or by its model's name and commit on the hub."""
    if match := _HUB_FILE.fullmatch(file):
        return f"{match[1].replace('--', '/')}@{match[2]}/{match[3]}"
    return file.removeprefix(f"{project.folder}/")
