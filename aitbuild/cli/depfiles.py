"""What make, Ninja and SCons need in order to know when to call aitbuild again."""

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from aitbuild.support.files import replacing, write_text


@contextlib.contextmanager
def stamping(path: Path | None) -> Iterator[None]:
    """A stamp appears when the build has succeeded, with the time of its start: an edit during it is then newer."""
    with contextlib.ExitStack() as stack:
        if path is not None:
            temporary = stack.enter_context(replacing(path))
            path.unlink(missing_ok=True)
            temporary.touch()
        yield


def write_depfile(path: Path, targets: Iterable[Path | str], sources: Iterable[Path]) -> None:
    """Paths are relative where that is shorter, which keeps the project's own folder, and its name, out of them."""
    files = [_escaped(min(str(source), os.path.relpath(source), key=len)) for source in sources]
    rule = " \\\n  ".join([" ".join(map(_escaped, targets)) + ":", *files])
    write_text(path, "\n".join([rule, *(f"{file}:" for file in files), ""]))  # a deleted file is no error


def _escaped(path: Path | str) -> str:
    return re.sub(r"([ #:])", r"\\\1", str(path)).replace("$", "$$")
