"""Notices that a file whose pages a model reads has been copied over."""

import mmap
from pathlib import Path

from aitbuild.support.errors import Error


class OverwriteWatch:
    """Copying over a file first empties it, which discards even the privately changed pages of its mappings.

    Renaming another file into its place, deleting it or changing its times does not.
    """

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path = path
        self._page = mmap.mmap(descriptor, 1, access=mmap.ACCESS_COPY)
        self._size = self._page.size()
        self._mark = self._page[0] = self._page[0] ^ 0xFF

    def has_noticed(self) -> bool:
        return self._page.size() != self._size or self._page[0] != self._mark  # an empty file's page cannot be read

    def check(self) -> None:
        if self.has_noticed():
            raise Error(
                f"{self._path} has been written over, and held this model's weights; load the model again. "
                "Replacing a file by renaming leaves its models working"
            )
