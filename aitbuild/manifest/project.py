"""A validated manifest together with the folder that its paths are relative to."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from aitbuild.manifest import consistency
from aitbuild.manifest.document import Document
from aitbuild.manifest.reading import Key
from aitbuild.manifest.schema import Manifest, is_text
from aitbuild.support.errors import UsageError


@dataclass(frozen=True)
class Project:
    manifest: Manifest
    folder: Path
    document: Document

    @staticmethod
    def read(path: Path, overrides: Iterable[str] = ()) -> "Project":
        document, folder = Document.read(path, is_text), path.absolute().parent
        for assignment in overrides:
            document.override(assignment)
        further = itertools.chain(
            consistency.contradictions(document.data),
            consistency.missing_files(document.data, folder),
            consistency.unknown_targets(document.data, folder),
        )
        return Project(document.validate(Manifest, further), folder, document)

    def path(self, text: str) -> Path:
        return consistency.resolve(self.folder, text)

    def error(self, key: Key, message: str) -> UsageError:
        return self.document.error([(key, message)])
