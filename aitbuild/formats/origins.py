"""Where in the user's model a node came from."""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from fnmatch import fnmatchcase
from pathlib import Path


def any_matches(paths: Iterable[str], pattern: str) -> bool:
    """A path matches itself even if it holds a wildcard's characters."""
    return any(path == pattern or fnmatchcase(path, pattern) for path in paths)


@dataclass(frozen=True)
class Origin:
    operator: str
    module: str  # its path in the model; empty for the model itself
    file: str
    line: int
    code: str
    method: str = "forward"  # of the model, that was called

    @property
    def layer(self) -> str:
        return self.module or f"the model's {self.method}"

    @property
    def modules(self) -> list[str]:
        """Its module, and those that hold it."""
        return list(itertools.accumulate(self.module.split("."), "{}.{}".format)) if self.module else []

    def lies_in(self, pattern: str) -> bool:
        return any_matches(self.modules, pattern)

    def __str__(self) -> str:
        return f"in {self.layer}, {self.file}:{self.line}: {self.code}" if self.file else f"in {self.layer}"


@dataclass(frozen=True)
class Watch:
    """An operator whose result `diagnose` looks at."""

    origin: Origin
    sources: list[int]  # the watched operators that it reads
    feeds_a_result: bool = False  # or the state


def watches_to_json(by_function: Iterable[Iterable[Watch]]) -> str:
    return json.dumps([[astuple(watch) for watch in watches] for watches in by_function])


def read_watches(path: Path) -> list[list[Watch]]:
    """Of each function."""
    return [[Watch(Origin(*origin), *rest) for origin, *rest in rows] for rows in json.loads(path.read_text())]


def origins_to_json(origins: Iterable[Origin]) -> str:
    return json.dumps([astuple(origin) for origin in origins])


def read_origins(path: Path) -> list[Origin]:
    return [Origin(*row) for row in json.loads(path.read_text())]


def layers_of(origins: Sequence[Origin], numbers: Iterable[int]) -> list[str]:
    known = (origins[number] for number in numbers if number < len(origins))
    return list(dict.fromkeys(origin.layer for origin in sorted(known, key=lambda origin: not origin.module)))
