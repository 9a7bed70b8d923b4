"""Works out from an export's log what it depends on."""

import contextlib
import glob
import importlib.util
import os
import re
import stat
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from aitbuild.engine.observations import Observations
from aitbuild.engine.observer import places
from aitbuild.engine.observer.activity import Activity, with_parents
from aitbuild.engine.observer.blind_spots import blind_spots
from aitbuild.engine.observer.log import Kind, Phase, Record
from aitbuild.support.stamps import Stamp, current_stamp, stamp_of

_ADVICE = "name what it reads in model.depends to stop this"
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")
_SYSTEM = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/opt/")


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
    activity = Activity(records, outputs)
    seen = Observations(variables=activity.variables(), reads_environment=activity.hands_on_environment())
    if not activity.of(Kind.STARTED):
        seen.blind_spots.add("its reads could not be observed, which needs a C compiler for this machine")
    elif not declared.files:
        seen.blind_spots.update(f"{cause}; {_ADVICE}" for cause in blind_spots(activity))
    _add_folders(activity, seen)
    _add_contents(activity, seen)
    _add_statuses(activity, seen)
    for trees in (declared, declared_files(activity.paths(Kind.WALKED), outputs)):
        seen.files = trees.files | seen.files
        seen.listings |= trees.listings
        seen.checkpoints -= trees.files.keys()
    being_written = _mapped_for_writing()
    seen.unsteady.update(
        path for path, stamp in seen.files.items() if stamp and (stamp[-1], os.path.basename(path)) in being_written
    )
    return seen


def _add_contents(activity: Activity, seen: Observations) -> None:
    read_otherwise = set()
    for path, stamp, phase in _files_read(activity):
        is_own = path in activity.made_first or (activity.was_written(path) and not os.path.exists(path))
        seen.files.setdefault(path, None if is_own else stamp)
        if phase == Phase.CHECKPOINT and path.endswith(_WEIGHT_SUFFIXES):
            seen.checkpoints.add(path)
        else:
            read_otherwise.add(path)
    seen.checkpoints -= read_otherwise

    for path, record in activity.paths(Kind.STARTED, Kind.EXECUTES, Kind.LIBRARY).items():
        if places.is_installed(path) or path.startswith(_SYSTEM):
            seen.stamps.add(path)  # torch's libraries are gigabytes, most of which is never read
        else:
            seen.files.setdefault(path, record.stamp if record.mode and not activity.was_written(path) else None)

    # The model looked for a file and then made it. The next export would find it, whatever it then holds.
    sought = activity.paths(Kind.PROBED, Kind.EXAMINED)
    for path in activity.paths(Kind.WROTE):
        if (path in sought or os.path.dirname(path) in seen.listings) and os.path.isfile(path):
            seen.files.setdefault(path, None)


def _files_read(activity: Activity) -> Iterator[tuple[str, Stamp | None, str]]:
    """Each with its stamp when it was read, and the phase."""
    statuses = activity.paths(Kind.PROBED, Kind.EXAMINED)
    for record, phase in activity.reads:
        path = record.name
        if path.endswith(".pyc") and os.path.basename(os.path.dirname(path)) == "__pycache__":
            source = importlib.util.source_from_cache(path) if os.path.basename(path).count(".") in (2, 3) else path
            if source in statuses:
                yield source, statuses[source].stamp, phase
            continue
        if activity.is_input(path):
            yield path, record.stamp if record.mode else None, phase
        is_passing = record.target != path and (not activity.is_input(path) or activity.was_written(path))
        if is_passing and record.target and activity.is_input(record.target):  # as through /dev/fd, or a temporary link
            yield record.target, record.stamp, phase


def _add_statuses(activity: Activity, seen: Observations) -> None:
    timed, sized = ({record.name for record in activity.of(kind)} for kind in (Kind.USED_TIME, Kind.USED_SIZE))
    examined = activity.paths(Kind.EXAMINED)
    for record in activity.of(Kind.PROBED, Kind.EXAMINED, Kind.READ, Kind.LINK):
        path, inode = record.name, str(record.stamp[-1])
        if stat.S_ISDIR(record.mode):  # native code examines every folder on its way, and may sort those of a listing
            may_matter = path in examined and os.path.dirname(path) in seen.listings
            may_matter = may_matter and not activity.holds_outputs(path) and path not in activity.written_in
        else:
            may_matter = stat.S_ISREG(record.mode) and path in examined
        if inode in sized:
            seen.checkpoints.discard(path)  # the trace may hold its size
        is_used = may_matter or inode in timed or (inode in sized and path not in seen.files)
        if record.mode and is_used and activity.is_input(path) and not activity.was_written(path):
            seen.stamps.add(path)
            if record.stamp not in (current_stamp(path), _own_stamp(path)):
                seen.unsteady.add(path)

    for path, record in activity.paths(Kind.PROBED, Kind.EXAMINED, Kind.LINK).items():
        if path in seen.files or path in seen.stamps:
            continue
        # Packages look for thousands of their own files. Those that they read tell whether a package has changed.
        is_package = bool(record.mode) or "/__init__." in path or ".dist-info/" in path
        if not (is_package and places.is_installed(path)):
            seen.probes.add(path)
        has_flipped = not os.path.lexists(path) if record.mode else os.path.exists(path)
        if has_flipped and not activity.was_written(path):
            seen.unsteady.add(path)
    for path, record in activity.paths(Kind.LINK).items():
        seen.links.add(path)
        if stat.S_ISLNK(record.mode) and record.stamp != _own_stamp(path) and not activity.was_written(path):
            seen.unsteady.add(path)


def _add_folders(activity: Activity, seen: Observations) -> None:
    seen.modules.update(activity.paths(Kind.SOUGHT_MODULE))
    listings = Counter(record.name for record in activity.of(Kind.LISTED))
    listings.subtract(record.name for record in activity.of(Kind.LISTED_FOR_IMPORT))
    for folder, record in activity.paths(Kind.LISTED).items():
        if listings[folder] > 0:
            seen.listings.add(folder)
            has_changed = (record.stamp if record.mode else None) != current_stamp(folder)
            is_explained = folder in activity.written_in or activity.was_written(folder) or places.is_installed(folder)
            if has_changed and not is_explained:
                seen.unsteady.add(folder)
    for pattern in activity.paths(Kind.GLOBBED):
        seen.probes.add(os.path.dirname(pattern))
        for part in filter(glob.has_magic, with_parents(pattern)):
            seen.listings.update(glob.glob(os.path.dirname(part)))
        seen.listings.update(glob.glob(os.path.dirname(pattern)))


def _mapped_for_writing() -> set[tuple[int, str]]:
    """The inodes and names of those files. A write to a page that is already dirty changes no stamp."""
    found = set()
    for maps in glob.glob("/proc/[0-9]*/maps"):
        with contextlib.suppress(OSError):
            for inode, path in re.findall(rb" rw.s \S+ \S+ (\d+) +(/.*)", Path(maps).read_bytes()):
                found.add((int(inode), os.path.basename(os.fsdecode(path))))
    return found


def _own_stamp(path: str) -> Stamp | None:
    """Of a symbolic link itself."""
    return stamp_of(os.lstat(path)) if os.path.lexists(path) else None
