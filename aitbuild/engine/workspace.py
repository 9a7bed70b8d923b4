"""Keeping a build folder in order: one build at a time, and nothing left over."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterator
from pathlib import Path

from aitbuild.engine.events import Listener
from aitbuild.engine.job import Folders, Job
from aitbuild.engine.step import Step


@contextlib.contextmanager
def locked(folders: Folders, listener: Listener) -> Iterator[int]:
    """The kernel releases this lock when its holders die, so it can never be left behind."""
    folders.work.parent.mkdir(parents=True, exist_ok=True)
    with folders.work.with_suffix(".lock").open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            listener.note(f"waiting for another build in {folders.build}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def remove_temporaries(job: Job) -> None:
    """Those of a build that was killed."""
    published = (path for part in job.targets for path in job.folders.published(part.target).values())
    beside = [found for path in published for found in path.parent.glob(f".{path.name}.*.tmp")]
    for path in (*job.folders.work.rglob(".*.tmp"), *beside):
        remove(path)


def remove_unused(job: Job, steps: list[Step]) -> None:
    """Kernels that the model no longer has, and libraries that the manifest no longer asks for."""
    wanted = {path for step in steps for path in step.outputs}
    for part in job.targets:
        work = job.folders.work_for(part.target)
        for path in (*work.glob("sources/*"), *work.glob("objects/*"), *job.folders.published(part.target).values()):
            if path not in wanted:
                remove(path)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
