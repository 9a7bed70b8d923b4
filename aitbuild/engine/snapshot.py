"""The state of what steps have observed: how a receipt records it, and what has changed since."""

import os
import stat
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

from aitbuild.engine.digests import MISSING, Digests, digest_text
from aitbuild.engine.observations import DISTRIBUTIONS, Observations
from aitbuild.engine.observer.variables import is_per_command
from aitbuild.support.children import child_environment
from aitbuild.support.stamps import current_stamp

Observed = dict[str, dict[str, str]]  # for each kind of observation, each name's state

UNSTEADY = "changed while it was read"
_CHANGES = {
    "files": "{} changed",
    "stamps": "the size or time of {} changed",
    "probes": "{} appeared or went away",
    "links": "the link {} changed",
    "listings": "the files in {} changed",
    "modules": "{} appeared or went away",
}
_MODULE_SUFFIXES = (".py", ".pyc", ".so")


class Snapshot:
    """It looks at each thing once, since every kernel reads the same system headers. So keep one only briefly."""

    def __init__(self, digests: Digests, project_folder: Path) -> None:
        self._digests = digests
        self._project_folder = project_folder
        self._modules_in = cache(_modules_in)
        self._unchanged: dict[tuple[str, Path | None], set[tuple[str, str]]] = defaultdict(set)
        self._states: dict[str, Callable[[str], str]] = {
            "files": digests.of,
            "stamps": _stamps,
            "probes": _presence,
            "links": _destination,
            "listings": _listing,
            "modules": self._module,
        }

    def record(self, seen: Observations, folder: Path | None) -> Observed:
        observed: Observed = {kind: {} for kind in _CHANGES}
        for kind in _CHANGES:
            for name in sorted(getattr(seen, kind)):
                stamp = seen.files[name] if kind == "files" else None
                if name in seen.unsteady:
                    observed[kind][name] = UNSTEADY
                elif stamp and stamp != current_stamp(name):
                    observed[kind][name] = self._digests.remembered(name, stamp) or UNSTEADY
                else:
                    observed[kind][name] = self._states[kind](_located(name, folder))
        return observed | {
            "variables": _variables(sorted(seen.variables)),
            "environment": {"": _environment()} if seen.reads_environment else {},
            "blind_spots": dict.fromkeys(sorted(seen.blind_spots), ""),
        }

    def changes(self, observed: Observed, folder: Path | None) -> list[str]:
        found = list(observed["blind_spots"])
        for kind in _CHANGES:
            found += self._changes(kind, observed[kind], folder)
        if was := observed["variables"]:
            now = _variables(list(was))
            found += (f"the environment variable {name} changed" for name in was if now[name] != was[name])
        if observed["environment"] and observed["environment"][""] != _environment():
            found.append("the environment changed, and the model goes through all of it or hands it to a program")
        return list(dict.fromkeys(found))

    def _changes(self, kind: str, states: dict[str, str], folder: Path | None) -> list[str]:
        state_of, unchanged = self._states[kind], self._unchanged[kind, folder]
        found: list[str] = []
        for name, was in states.items() - unchanged:
            if (now := state_of(path := _located(name, folder))) == was:
                unchanged.add((name, was))
            else:
                found += self._describe(kind, path, was, now)
        return sorted(found)

    def _describe(self, kind: str, path: str, was: str, now: str) -> list[str]:
        sentence, paths = _CHANGES[kind], [path]
        if kind == "modules":
            entries = {*now.split("/")} ^ {*was.split("/")}
            paths = [os.path.join(os.path.dirname(path), entry) for entry in entries if entry]
        elif kind == "probes" and not {was, now} & {MISSING, UNSTEADY}:
            sentence = "the kind or permissions of {} changed"
        return [sentence.format(self._known_as(changed)) for changed in paths]

    def _module(self, path: str) -> str:
        folder, _, name = path.rpartition("/")
        return self._modules_in(folder).get(name, "")

    def _known_as(self, path: str) -> str:
        """As a user knows it: relative to the manifest, or as the package that it belongs to."""
        _, installed, within = path.rpartition("-packages/")
        if installed:
            return f"the package {within.split('/')[0].split('-')[0]}"
        return path.removeprefix(f"{self._project_folder}/")


def _located(name: str, folder: Path | None) -> str:
    return name if name[:1] == "/" else f"{folder}/{name}"


def _presence(path: str) -> str:
    """With the kind of file and its permissions."""
    try:
        own = os.lstat(path).st_mode
        return f"{own} {os.stat(path).st_mode if stat.S_ISLNK(own) else ''}"
    except OSError:
        return "a broken link" if os.path.islink(path) else MISSING


def _stamps(path: str) -> str:
    return f"{current_stamp(path)} {os.lstat(path).st_mtime_ns if os.path.islink(path) else ''}"


def _destination(path: str) -> str:
    return f"{os.readlink(path) if os.path.islink(path) else ''}\0{os.path.realpath(path)}"


def _entries(folder: str) -> list[str] | None:
    try:
        return sorted(set(os.listdir(folder)) - {"__pycache__"})
    except OSError:
        return None


def _listing(folder: str) -> str:
    entries = _entries(folder)
    return MISSING if entries is None else digest_text("/".join(entries))


def _modules_in(folder: str) -> dict[str, str]:
    """For each name, the entries that Python could import under it."""
    found = defaultdict(list)
    for entry in _entries(folder) or ():
        if entry.endswith((".dist-info", ".egg-info")):
            found[DISTRIBUTIONS].append(entry)
        elif "." not in entry or entry.endswith(_MODULE_SUFFIXES):
            found[entry.partition(".")[0]].append(entry)
    return {name: "/".join(entries) for name, entries in found.items()}


def _variables(names: list[str]) -> dict[str, str]:
    environment = child_environment() if names else {}
    return {name: digest_text(environment[name]) if name in environment else MISSING for name in names}


def _environment() -> str:
    return digest_text(repr(sorted(item for item in child_environment().items() if not is_per_command(item[0]))))
