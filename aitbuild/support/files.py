"""Finding the package's data folders, and writing files so that a reader never sees half of one."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from aitbuild.support.errors import Error

PathLike = str | os.PathLike[str]
PACKAGE = Path(__file__).resolve().parents[1]


def data_folder(name: Literal["targets", "static", "site_scons"]) -> Path:
    """A folder that lies inside the package in a wheel, and beside it in a checkout."""
    installed = PACKAGE / f"_{name}"
    return installed if installed.is_dir() else PACKAGE.parent / name


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that takes the place of `path` if the block succeeds."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise Error(f"cannot write {path}: it is a device, a pipe or a socket, and a file would take its place")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_native_id()}.tmp")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        if error.errno and not error.filename:  # a failed write, as on a full disk, names no file
            error.filename = os.fspath(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


@contextlib.contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None
