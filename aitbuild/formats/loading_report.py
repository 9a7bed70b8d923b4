"""What the export learnt while it loaded the model, for the build's log and summary."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from aitbuild.formats import export_files
from aitbuild.support.files import write_text


@dataclass(frozen=True)
class LoadingReport:
    checkpoints: list[str]  # the files that weights were read from
    random_weights: list[str]  # in the library, as the model's own code drew them
    printed: str  # by the model, on either stream

    def write(self, folder: Path) -> None:
        write_text(folder / export_files.LOADING, json.dumps(asdict(self)))

    @staticmethod
    def read(folder: Path) -> "LoadingReport":
        return LoadingReport(**json.loads((folder / export_files.LOADING).read_text()))


def quoted(printed: str) -> str:
    return "\n  | ".join(["while loading, the model printed:", *printed.split("\n")])
