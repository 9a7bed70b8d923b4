"""`aitbuild clean`."""

import contextlib
from pathlib import Path

from aitbuild.engine.digests import Digests
from aitbuild.engine.events import Listener
from aitbuild.pipeline import build_folder
from aitbuild.pipeline.prefixes import Prefix
from aitbuild.pipeline.settings import Settings
from aitbuild.support.files import file_errors


def clean(settings: Settings, listener: Listener) -> list[Path]:
    """Remove what builds of this model made, for the targets named or else for all. The cache stays."""
    project = settings.read_project()
    folders = settings.folders(project)
    own_folder, work = folders.build / folders.name, [folders.work]
    if settings.prefix or settings.targets:
        targets = settings.resolve_targets(project)
        roots = list(map(folders.prefix, targets))
        work = work if settings.prefix else list(map(folders.work_for, targets))
    else:
        roots = sorted(own_folder.glob("*/"))
    if not any(path.exists() for path in (*roots, *work)):
        return []
    # Where nothing was ever built, taking the lock would leave a folder behind.
    lock = build_folder.locked(folders, listener) if folders.work.parent.exists() else contextlib.nullcontext()
    removed: list[Path] = []
    with file_errors(), lock:
        digests = Digests(folders.work / "digests.json")
        for root in roots:
            files = Prefix(folders, root, digests).remove()
            removed += [root] if files and not root.exists() else files
        if removed:
            with contextlib.suppress(OSError):  # it holds something else
                own_folder.rmdir()
        for folder in filter(Path.exists, work):
            build_folder.remove(folder)
            removed.append(folder)
    return removed
