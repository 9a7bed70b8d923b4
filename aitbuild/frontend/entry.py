"""What the build runs in a child process. Torch is imported only once reads are being watched."""

import gc
from pathlib import Path

from aitbuild.frontend.watcher import Watcher
from aitbuild.manifest.project import Project
from aitbuild.observations import Observations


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

    loaded = load_model(project, watcher.reading_checkpoint)
    is_reused = export_model(loaded, project, folder, may_reuse_trace and not has_taps, has_taps)
    observations = watcher.finish()
    observations.is_reload = is_reused
    return observations
