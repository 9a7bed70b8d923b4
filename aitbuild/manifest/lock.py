"""The tuning lock: the parameters that `aitbuild tune` chose, by target, kernel and size."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import AfterValidator, StrictInt, StrictStr

from aitbuild.manifest.document import Document, Schema
from aitbuild.support.errors import UsageError
from aitbuild.support.files import write_text

FORMAT = 1
_HEADING = "# Written by `aitbuild tune`. Keep it in version control, beside the manifest.\n"
_SMALLEST_BUCKET, _BUCKET_RATIO = 8, 4

Parameters = dict[str, int | str]
Place = tuple[str, str]  # a kernel's description, and a bucket's name


def bucket_of(rows: int) -> tuple[int, int]:
    """The first and the last row count of a bucket. The edges are a part of the format."""
    first, last = 1, _SMALLEST_BUCKET
    while rows > last:
        first, last = last + 1, last * _BUCKET_RATIO
    return first, last


def bucket_name(rows: int) -> str:
    return "rows {}-{}".format(*bucket_of(rows))


def _known_bucket(name: str) -> str:
    last = name.rpartition("-")[2]
    if not (last.isascii() and last.isdigit() and len(last) < 20 and name == bucket_name(int(last))):
        raise ValueError(f"expected a range such as '{bucket_name(100)}', not '{name}'")
    return name


class _TargetEntries(Schema):
    measured_on: str = ""  # only a note: the machine that builds may have no such device
    kernels: dict[str, dict[Annotated[str, AfterValidator(_known_bucket)], dict[str, StrictInt | StrictStr]]]


class _LockFile(Schema):
    format: Literal[1]
    targets: dict[str, _TargetEntries]


@dataclass(frozen=True)
class Entry:
    parameters: Parameters
    line: str  # FILE:LINE:COLUMN


@dataclass(frozen=True)
class Lock:
    path: Path
    targets: Mapping[str, _TargetEntries]
    document: Document

    @staticmethod
    def beside(manifest: Path) -> "Lock":
        return Lock.read(manifest.with_name(f"{manifest.name.removesuffix('.yaml').removesuffix('.yml')}.lock"))

    @staticmethod
    def read(path: Path) -> "Lock":
        """A manifest that was never tuned has an empty one."""
        if not path.exists():
            return Lock(path, {}, Document(str(path)))
        try:
            document = Document.read(path, most_values=200_000)
            version = document.data.get("format") if isinstance(document.data, dict) else None
            if isinstance(version, int) and version > FORMAT:
                raise document.error([(("format",), "a later aitbuild wrote this; upgrade this one")])
            return Lock(path, document.validate(_LockFile).targets, document)
        except UsageError as error:
            raise UsageError(f"{error}\n{path.name} must be a tuning lock: mend it, or move it away") from None

    def entries(self, target: str) -> dict[Place, Entry]:
        kernels = self.targets[target].kernels if target in self.targets else {}
        return {
            (kernel, bucket): Entry(parameters, self.document.place(("targets", target, "kernels", kernel, bucket)))
            for kernel, buckets in kernels.items()
            for bucket, parameters in buckets.items()
        }

    def write(self, target: str, device: str, winners: Mapping[Place, Parameters]) -> None:
        """With these entries added or replaced. One for another target or another model's kernel stays."""
        targets = {name: entries.model_dump() for name, entries in self.targets.items()}
        kernels = targets.get(target, {}).get("kernels", {})
        for (kernel, bucket), parameters in winners.items():
            kernels.setdefault(kernel, {})[bucket] = parameters
        targets[target] = {"measured_on": device, "kernels": kernels}
        for entries in targets.values():
            entries["kernels"] = {
                kernel: {name: dict(buckets[name]) for name in sorted(buckets, key=lambda name: (len(name), name))}
                for kernel, buckets in sorted(entries["kernels"].items())
            }
        data = {"format": FORMAT, "targets": dict(sorted(targets.items()))}
        text = _HEADING + yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=1000)
        if not self.path.exists() or self.path.read_bytes() != text.encode():
            write_text(self.path, text)
