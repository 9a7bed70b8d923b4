"""Keeping a build folder in order: one build at a time, and nothing left over."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from aitbuild.engine.events import Listener
from aitbuild.engine.step import Step
from aitbuild.pipeline.job import Folders, Job, record_file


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
    published = [path for part in job.targets for path in job.folders.published(part.target).values()]
    published += (record_file(job.folders.prefix(part.target), job.folders.name) for part in job.targets)
    beside = [found for path in published for found in path.parent.glob(f".{path.name}.[0-9]*-[0-9]*.tmp")]
    for path in (*job.folders.work.rglob(".*.tmp"), *beside):
        remove(path)


def remove_unused(job: Job, steps: list[Step]) -> None:
    """Kernels that the model no longer has, and libraries that the manifest no longer asks for."""
    for part in job.targets:
        folder, files = job.folders.work_for(part.target), job.folders.published(part.target)
        large = (files["static"].name, files["weights"].name, "weights.bin")  # release 0.1.0 left the last
        remove_unused_sources(folder, steps, [folder / name for name in large])


def remove_unused_sources(folder: Path, steps: list[Step], others: Iterable[Path] = ()) -> None:
    wanted = {path for step in steps for path in step.outputs}
    for path in {*folder.glob("sources/*"), *folder.glob("objects/*"), *others} - wanted:
        remove(path)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
