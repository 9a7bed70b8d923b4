"""A validated manifest together with the folder that its paths are relative to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from aitbuild.errors import UsageError
from aitbuild.manifest.document import Document, Key, Problem
from aitbuild.manifest.schema import Manifest


@dataclass(frozen=True)
class Project:
    manifest: Manifest
    folder: Path
    document: Document

    @staticmethod
    def read(path: Path, overrides: Iterable[str] = ()) -> "Project":
        document = Document.read(path)
        for assignment in overrides:
            document.override(assignment)
        project = Project(document.validate(Manifest), path.absolute().parent, document)
        if problems := [*project.manifest.contradictions(), *project._missing_files()]:
            raise document.error(problems)
        return project

    def path(self, text: str) -> Path:
        return self.folder / Path(text).expanduser()

    def error(self, key: Key, message: str) -> UsageError:
        return self.document.error([(key, message)])

    def _missing_files(self) -> Iterator[Problem]:
        model = self.manifest.model
        module = (model.source or "").rpartition(":")[0]
        named: dict[Key, str | None] = {
            ("model", "source"): module if module.endswith(".py") else None,
            ("model", "exported"): model.exported,
            ("model", "weights"): model.weights,
            **{("model", "depends", number): text for number, text in enumerate(model.depends)},
            **{("verify", "inputs", number): text for number, text in enumerate(self.manifest.verify.inputs)},
        }
        for key, text in named.items():
            if text is not None and not self.path(text).exists():
                yield key, f"there is no file {self.path(text)}"
