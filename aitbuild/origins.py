"""Where in the user's model a node came from."""

import json
from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pathlib import Path


@dataclass(frozen=True)
class Origin:
    operator: str
    module: str  # its path in the model; empty for the model itself
    file: str
    line: int
    code: str

    @property
    def layer(self) -> str:
        return self.module or "the model's forward"

    def __str__(self) -> str:
        return f"in {self.layer}" + f", {self.file}:{self.line}: {self.code}" * bool(self.file)


def origins_to_json(origins: Iterable[Origin]) -> str:
    return json.dumps([astuple(origin) for origin in origins])


def read_origins(path: Path) -> list[Origin]:
    return [Origin(*row) for row in json.loads(path.read_text())]
