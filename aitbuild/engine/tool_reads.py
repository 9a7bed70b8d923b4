"""What a compiler or a linker read, by its own account, beyond the inputs that its step declares."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from aitbuild.observations import Observations

_FOLDER_FLAG = re.compile(r"(?:-I|-isystem|-iquote|-L)=?(.*)")
_FOLDER_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")


def in_depfile(text: str) -> list[str]:
    """The prerequisites of a depfile's rules."""
    words = re.findall(r"(?:\\[ #]|\S)+", text.replace("\\\n", " "))
    return [re.sub(r"\\([ #:])|\$(\$)", r"\1\2", word) for word in words if not word.endswith(":")]


def in_link_trace(text: str) -> list[str]:
    """Linkers write an archive as `libm.a`, `libm.a(sin.o)`, `(libm.a)sin.o` or `-lm (libm.a)`. Not all are files."""
    return [name for line in text.splitlines() for name in (line, *re.split(r"[()]", line)) if name]


def observed(
    named: Iterable[str], flags: Sequence[str], folder: Path, declared: Iterable[Path], start: int
) -> Observations:
    """`flags` are the user's, which may name more files, and `start` is the file system's time before the run."""
    seen, own = Observations(), {os.path.realpath(path) for path in declared}
    in_flags = (part for flag in flags for part in re.split(r"^@|^-T|[,=]", flag))
    for name in dict.fromkeys([*named, *in_flags]):
        path = os.path.join(folder, name)
        is_near = not os.path.isabs(name) or name.startswith(str(folder))  # resolving every system header is slow
        if os.path.isfile(path) and not (is_near and os.path.realpath(path) in own):
            seen.files[name] = None
            status = os.stat(path)
            if start <= status.st_ctime_ns <= os.stat(folder).st_ctime_ns:
                seen.unsteady.add(name)
    for searched in _users_folders(flags):  # a new file there would take the place of one that was read
        for name in seen.files:
            *_, parent, file = ["", *name.split("/")]
            seen.probes |= {f"{searched}/{file}", f"{searched}/{parent}/{file}"}
            if file.endswith(".a"):
                seen.probes.add(f"{searched}/{file.removesuffix('.a')}.so")
    return seen


def _users_folders(flags: Sequence[str]) -> list[str]:
    folders = [entry for name in _FOLDER_VARIABLES for entry in os.environ.get(name, "").split(":")]
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        if match := _FOLDER_FLAG.fullmatch(flag):
            folders.append(match[1] or following)
    return list(filter(None, folders))
