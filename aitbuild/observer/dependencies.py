"""Works out from an export's log what it depends on."""

import contextlib
import glob
import importlib.util
import os
import re
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from aitbuild.observations import Observations
from aitbuild.observer import places, variables
from aitbuild.observer.log import Kind, Phase, Record
from aitbuild.observer.programs import unobserved_programs
from aitbuild.stamps import Stamp, current_stamp, stamp_of

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")
_SYSTEM = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/opt/")
# The kernel's own files, compiled Python, caches and locks, and credentials, which have no place in a receipt.
_NO_INPUT = re.compile(
    r"^/(proc|sys|dev(?!/shm))(/|$)|/(__pycache__|\.nv)(/|$)|/(\.netrc|stored_tokens|huggingface/token|lock\.mdb)$"
)
_SYSTEM_SOCKET = re.compile(r"nvidia|cuda|/nscd/|^/dev/log$|/systemd/|/pymp-|^@listener-|/torch[-_]shm")
_ADVICE = "name what it reads in model.depends to stop this"


def declared_files(trees: Iterable[Path | str], outputs: Path) -> Observations:
    """All that is in those files and folders now. `outputs` holds the build's own files, which are no input."""
    seen = Observations()
    for top in map(str, trees):
        seen.files[top] = current_stamp(top) if os.path.isfile(top) else None
        for folder, inner, names in os.walk(top, followlinks=True):
            inner[:] = (name for name in inner if name != "__pycache__" and Path(folder, name) != outputs)
            seen.listings.add(folder)
            seen.files |= {path: current_stamp(path) for path in (os.path.join(folder, name) for name in names)}
    return seen


def dependencies(records: Sequence[Record], outputs: Path, declared: Observations) -> Observations:
    """`declared` is what model.depends named, before the export."""
    log = _Log(records, outputs)
    seen = Observations(variables=log.variables(), reads_environment=log.hands_on_environment())
    if not log.of(Kind.STARTED):
        seen.blind_spots.add("its reads could not be observed, which needs a C compiler for this machine")
    elif not declared.files:
        seen.blind_spots.update(f"{cause}; {_ADVICE}" for cause in _blind_spots(log))
    _add_folders(log, seen)
    _add_contents(log, seen)
    _add_statuses(log, seen)
    for trees in (declared, declared_files(log.paths(Kind.WALKED), outputs)):
        seen.files = trees.files | seen.files
        seen.listings |= trees.listings
        seen.checkpoints -= trees.files.keys()
    being_written = _mapped_for_writing()
    seen.unsteady.update(
        path for path, stamp in seen.files.items() if stamp and (stamp[-1], os.path.basename(path)) in being_written
    )
    return seen


class _Log:
    def __init__(self, records: Sequence[Record], outputs: Path) -> None:
        self._outputs = tuple(os.path.join(folder, "") for folder in (_tidy(str(outputs)), os.path.realpath(outputs)))
        self._by_kind: dict[Kind, list[Record]] = defaultdict(list)
        self.written: set[str] = set()
        self.written_in: set[str] = set()  # the folders of those
        self.reads: list[tuple[Record, str]] = []  # each with its phase
        self.made_first: set[str] = set()  # written before they were first read
        phase, read = "", set()
        for record in records:
            record = record._replace(name=_tidy(record.name))
            if record.kind is Kind.PHASE:
                phase = record.name
            elif record.kind is Kind.READ:
                self.reads.append((record, phase))
                read.add(record.name)
            elif record.kind is Kind.WROTE:
                self.written.add(record.name)
                self.written_in.add(os.path.dirname(record.name))
                if record.name not in read:
                    self.made_first.add(record.name)
            elif not self._by_kind[Kind.WATCHING] and record.kind in (Kind.EXAMINED, Kind.LISTED):
                record = record._replace(kind=Kind.PROBED)  # the interpreter is starting, and importing
            self._by_kind[record.kind].append(record)

    def of(self, *kinds: Kind) -> list[Record]:
        return [record for kind in kinds for record in self._by_kind[kind]]

    def paths(self, *kinds: Kind) -> dict[str, Record]:
        """The first record of each path that can be an input."""
        first = {record.name: record for record in reversed(self.of(*kinds))}
        return {path: record for path, record in first.items() if self.is_input(path)}

    def is_input(self, path: str) -> bool:
        return not _NO_INPUT.search(path) and not f"{path}/".startswith(self._outputs)

    def holds_outputs(self, folder: str) -> bool:
        return any(own.startswith(os.path.join(folder, "")) for own in self._outputs)

    def was_written(self, path: str) -> bool:
        """By the export itself, alone or with a folder that holds it."""
        return any(part in self.written for part in _with_parents(path))

    def hands_on_environment(self) -> bool:
        """Whether the model goes through it, or starts a program, which gets a copy of its own."""
        started, probers = (
            {os.path.basename(x.name) for x in self.of(kind)} for kind in (Kind.EXPORT_STARTS, Kind.FRAMEWORK_STARTS)
        )
        return bool(self.of(Kind.ENVIRONMENT) or started - probers)

    def variables(self) -> set[str]:
        by_libraries = {record.name for record in self.of(Kind.VARIABLE)}
        own = {record.name for record in self.of(Kind.OWN_VARIABLE)}
        return own | {name for name in by_libraries if not variables.is_ambient(name)} | {"LD_LIBRARY_PATH"}


def _add_contents(log: _Log, seen: Observations) -> None:
    read_otherwise = set()
    for path, stamp, phase in _files_read(log):
        is_own = path in log.made_first or (log.was_written(path) and not os.path.exists(path))
        seen.files.setdefault(path, None if is_own else stamp)
        if phase == Phase.CHECKPOINT and path.endswith(_WEIGHT_SUFFIXES):
            seen.checkpoints.add(path)
        else:
            read_otherwise.add(path)
    seen.checkpoints -= read_otherwise

    for path, record in log.paths(Kind.STARTED, Kind.EXECUTES, Kind.LIBRARY).items():
        if places.is_installed(path) or path.startswith(_SYSTEM):
            seen.stamps.add(path)  # torch's libraries are gigabytes, most of which is never read
        else:
            seen.files.setdefault(path, record.stamp if record.mode and not log.was_written(path) else None)

    # The model looked for a file and then made it. The next export would find it, whatever it then holds.
    sought = log.paths(Kind.PROBED, Kind.EXAMINED)
    for path in log.paths(Kind.WROTE):
        if (path in sought or os.path.dirname(path) in seen.listings) and os.path.isfile(path):
            seen.files.setdefault(path, None)


def _files_read(log: _Log) -> Iterator[tuple[str, Stamp | None, str]]:
    """Each with its stamp when it was read, and the phase."""
    statuses = log.paths(Kind.PROBED, Kind.EXAMINED)
    for record, phase in log.reads:
        path = record.name
        if path.endswith(".pyc") and os.path.basename(os.path.dirname(path)) == "__pycache__":
            source = importlib.util.source_from_cache(path) if os.path.basename(path).count(".") in (2, 3) else path
            if source in statuses:
                yield source, statuses[source].stamp, phase
            continue
        if log.is_input(path):
            yield path, record.stamp if record.mode else None, phase
        is_passing = record.target != path and (not log.is_input(path) or log.was_written(path))
        if is_passing and record.target and log.is_input(record.target):  # as through /dev/fd, or a temporary link
            yield record.target, record.stamp, phase


def _add_statuses(log: _Log, seen: Observations) -> None:
    timed, sized = ({record.name for record in log.of(kind)} for kind in (Kind.USED_TIME, Kind.USED_SIZE))
    examined = log.paths(Kind.EXAMINED)
    for record in log.of(Kind.PROBED, Kind.EXAMINED, Kind.READ, Kind.LINK):
        path, inode = record.name, str(record.stamp[-1])
        if stat.S_ISDIR(record.mode):  # native code examines every folder on its way, and may sort those of a listing
            may_matter = path in examined and os.path.dirname(path) in seen.listings
            may_matter = may_matter and not log.holds_outputs(path) and path not in log.written_in
        else:
            may_matter = stat.S_ISREG(record.mode) and path in examined and path not in seen.checkpoints
        is_used = may_matter or inode in timed or (inode in sized and path not in seen.files)
        if record.mode and is_used and log.is_input(path) and not log.was_written(path):
            seen.stamps.add(path)
            if record.stamp not in (current_stamp(path), _own_stamp(path)):
                seen.unsteady.add(path)

    for path, record in log.paths(Kind.PROBED, Kind.EXAMINED, Kind.LINK).items():
        if path in seen.files or path in seen.stamps:
            continue
        # Packages look for thousands of their own files. Those that they read tell whether a package has changed.
        is_package = bool(record.mode) or "/__init__." in path or ".dist-info/" in path
        if not (is_package and places.is_installed(path)):
            seen.probes.add(path)
        has_flipped = not os.path.lexists(path) if record.mode else os.path.exists(path)
        if has_flipped and not log.was_written(path):
            seen.unsteady.add(path)
    for path, record in log.paths(Kind.LINK).items():
        seen.links.add(path)
        if stat.S_ISLNK(record.mode) and record.stamp != _own_stamp(path) and not log.was_written(path):
            seen.unsteady.add(path)


def _add_folders(log: _Log, seen: Observations) -> None:
    seen.modules.update(log.paths(Kind.SOUGHT_MODULE))
    listings = Counter(record.name for record in log.of(Kind.LISTED))
    listings.subtract(record.name for record in log.of(Kind.LISTED_FOR_IMPORT))
    for folder, record in log.paths(Kind.LISTED).items():
        if listings[folder] > 0:
            seen.listings.add(folder)
            has_changed = (record.stamp if record.mode else None) != current_stamp(folder)
            is_explained = folder in log.written_in or log.was_written(folder) or places.is_installed(folder)
            if has_changed and not is_explained:
                seen.unsteady.add(folder)
    for pattern in log.paths(Kind.GLOBBED):
        seen.probes.add(os.path.dirname(pattern))
        for part in filter(glob.has_magic, _with_parents(pattern)):
            seen.listings.update(glob.glob(os.path.dirname(part)))
        seen.listings.update(glob.glob(os.path.dirname(pattern)))


def _blind_spots(log: _Log) -> Iterable[str]:
    started = {record.name for record in log.of(Kind.STARTED)}
    for program in unobserved_programs(log.paths(Kind.EXECUTES), started):
        yield f"the model runs {program}, whose reads cannot be observed"
    servers = {record.name for record in log.of(Kind.SERVER, Kind.CONNECTED) if not _SYSTEM_SOCKET.search(record.name)}
    if "" in servers and not log.of(Kind.SERVER, Kind.HUB):  # native code, or a child, went to the network
        servers.add("a server")
    yield from (f"the model connects to {server}" for server in servers if server)


def _mapped_for_writing() -> set[tuple[int, str]]:
    """The inodes and names of those files. A write to a page that is already dirty changes no stamp."""
    found = set()
    for maps in glob.glob("/proc/[0-9]*/maps"):
        with contextlib.suppress(OSError):
            for inode, path in re.findall(rb" rw.s \S+ \S+ (\d+) +(/.*)", Path(maps).read_bytes()):
                found.add((int(inode), os.path.basename(os.fsdecode(path))))
    return found


def _tidy(path: str) -> str:
    """Only the system can resolve `..`, since a symbolic link may come before it."""
    if not path.startswith("/") or ("/." not in path and "//" not in path and not path.endswith("/")):
        return path
    return "/" + "/".join(part for part in path.split("/") if part not in ("", "."))


def _with_parents(path: str) -> Iterator[str]:
    while path.strip("/"):
        yield path
        path = os.path.dirname(path)


def _own_stamp(path: str) -> Stamp | None:
    """Of a symbolic link itself."""
    return stamp_of(os.lstat(path)) if os.path.lexists(path) else None
