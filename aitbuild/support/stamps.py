"""A cheap sign that a file has changed."""

import os

Stamp = tuple[int, int, int, int]


def stamp_of(status: os.stat_result) -> Stamp:
    """Size and mtime alone miss an edit that restores them; ctime and the inode do not."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def current_stamp(path: str) -> Stamp | None:
    try:
        return stamp_of(os.stat(path))
    except OSError:
        return None
