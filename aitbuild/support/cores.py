"""How many cores this process can keep busy. static/runtime/cores.h counts them in the same way."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

_PROCESS = Path("/proc/self")


def available_cores() -> int:
    """Those that it may run on, or fewer where a control group limits its CPU time, as a container's does."""
    allowed = len(os.sched_getaffinity(0))
    quotas = (_quota(folder) for folder in _control_groups())
    return max(min([allowed, *(quota for quota in quotas if quota is not None)]), 1)


def _control_groups() -> Iterator[Path]:
    """The folders of the process's groups and of all their ancestors, since the quota of each applies."""
    groups = {}  # the process's path in each hierarchy that can limit CPU time, by its file system's type
    for line in _read(_PROCESS / "cgroup").splitlines():
        if match := re.fullmatch(r"\d+:([^:]*):(.*)", line):
            controllers, path = match.groups()
            if not controllers:
                groups["cgroup2"] = Path(path)
            elif "cpu" in controllers.split(","):
                groups["cgroup"] = Path(path)
    for line in _read(_PROCESS / "mountinfo").splitlines():
        match = re.fullmatch(r"\S+ \S+ \S+ (\S+) (\S+) .* - (\S+) \S* (\S+)", line)
        if not match or match[3] not in groups or (match[3] == "cgroup" and "cpu" not in match[4].split(",")):
            continue
        # A container's mount may show only the part of the hierarchy that lies under `root`.
        group, root, mount_point = groups[match[3]], _unescaped(match[1]), _unescaped(match[2])
        if group.is_relative_to(root) and ".." not in (inner := group.relative_to(root)).parts:
            yield from (mount_point / folder for folder in (inner, *inner.parents))


def _quota(folder: Path) -> int | None:
    """In whole cores. Version 2 writes no limit as "max", and version 1 as -1."""
    text = _read(folder / "cpu.max") or _read(folder / "cpu.cfs_quota_us") + _read(folder / "cpu.cfs_period_us")
    match = re.fullmatch(r"(\d+)\s+([1-9]\d*)\s*", text)
    return int(match[1]) // int(match[2]) if match else None


def _unescaped(field: str) -> Path:
    r"""The kernel writes a space in a path as \040."""
    return Path(re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field))


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
