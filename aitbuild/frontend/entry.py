"""What the build runs in a child process. Torch is imported only once reads are being watched."""

from pathlib import Path

from aitbuild.frontend.watcher import Watcher
from aitbuild.manifest.project import Project
from aitbuild.observations import Observations


def export(project: Project, folder: Path) -> Observations:
    watcher = Watcher()
    for name in project.manifest.model.depends:
        watcher.read_tree(project.path(name))
    from aitbuild.frontend.exporting import export_model
    from aitbuild.frontend.loading import load_model

    export_model(load_model(project), project, folder)
    return watcher.finish()
