"""What a compiler or a linker read, by its own account, beyond the inputs that its step declares."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path

from aitbuild.engine.observations import Observations

_FOLDER_FLAG = re.compile(r"(?:-I|-isystem|-iquote|-L)=?(.*)")
_FOLDER_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH")
_SYSTEM_FOLDERS = ("/usr/local/include", "/usr/include")
_DEEPEST_RESPONSE_FILE = 16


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
    seen, own, flags = Observations(), {os.path.realpath(path) for path in declared}, list(_expanded(flags, folder))
    in_flags = (part for flag in flags for part in re.split(r"^@|^-T|[,=]@?", flag))
    searched = _users_folders(flags)
    for name in dict.fromkeys([*named, *in_flags]):
        path = os.path.join(folder, name)
        is_near = not os.path.isabs(name) or name.startswith(str(folder))  # resolving every system header is slow
        if not os.path.isfile(path) or (is_near and os.path.realpath(path) in own):
            continue
        seen.files[name] = None
        changed = os.stat(path).st_ctime_ns
        if start <= changed <= os.stat(folder).st_ctime_ns:
            seen.unsteady.add(name)
        seen.probes.update(f"{first}/{rival}" for first in searched for rival in _spellings(name))
        for tested in _tested_headers(path, changed):
            seen.probes.update(os.path.join(x, tested) for x in (os.path.dirname(name), *searched, *_SYSTEM_FOLDERS))
    return seen


def _expanded(flags: Iterable[str], folder: Path, depth: int = 0) -> Iterator[str]:
    """With the flags of each response file."""
    for flag in flags:
        yield flag
        if (match := re.fullmatch(r"(?:-Wl,)?@(.+)", flag)) and depth < _DEEPEST_RESPONSE_FILE:
            with contextlib.suppress(OSError, ValueError):  # the tool has said what is wrong
                yield from _expanded(shlex.split(os.fsdecode((folder / match[1]).read_bytes())), folder, depth + 1)


def _spellings(name: str) -> list[str]:
    """The names under which a file in a folder that is searched earlier would take this one's place."""
    parts = name.strip("/").split("/")
    found = ["/".join(parts[-count:]) for count in (1, 2, 3)]
    return [*found, f"{parts[-1].removesuffix('.a')}.so"] if name.endswith(".a") else found


@cache
def _tested_headers(path: str, changed: int) -> list[str]:
    """A depfile leaves out those that __has_include did not find. `changed` only keeps the cache true."""
    if re.search(r"\.(a|o|so[.\d]*)$", path):
        return []
    return re.findall(r'__has_include(?:_next)? *\( *[<"]([^>"]+)', os.fsdecode(Path(path).read_bytes()))


def _users_folders(flags: Sequence[str]) -> list[str]:
    folders = [entry for name in _FOLDER_VARIABLES for entry in os.environ.get(name, "").split(":")]
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        if match := _FOLDER_FLAG.fullmatch(flag):
            folders.append(match[1] or following)
    return list(filter(None, folders))
