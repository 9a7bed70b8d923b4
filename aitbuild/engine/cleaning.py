"""`aitbuild clean`."""

import contextlib
from pathlib import Path

from aitbuild.engine import workspace
from aitbuild.engine.events import Listener
from aitbuild.engine.settings import Settings
from aitbuild.files import file_errors


def clean(settings: Settings, listener: Listener) -> list[Path]:
    """Remove this model's files for the targets named, or else for all. The cache stays."""
    project = settings.read_project()
    folders = settings.folders(project)
    if settings.prefix:  # which may hold other files too
        [target] = settings.resolve_targets(project)
        paths = [*folders.published(target).values(), folders.work]
    elif settings.targets:
        targets = settings.resolve_targets(project)
        paths = [*map(folders.prefix, targets), *map(folders.work_for, targets)]
    else:
        # Only what a build made: with --build-dir, a folder of the model's name may hold the user's own files.
        paths = [*(folders.build / folders.name / path.name for path in folders.work.glob("targets/*")), folders.work]
    present = [path for path in paths if path.exists()]
    if present:
        with file_errors(), workspace.locked(folders, listener):
            for path in present:
                workspace.remove(path)
            with contextlib.suppress(OSError):
                (folders.build / folders.name).rmdir()
    return present
