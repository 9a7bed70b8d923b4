"""Decides whether a step must run, from the receipt that its last run left.

A receipt holds the digests of the step's inputs and of its outputs, and is written as soon as the step
ends. So it stays true whenever a build is killed, which SCons's own record, written at exit, does not.
"""

import json
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path
from typing import Any, Literal

from aitbuild.engine.cache import Cache
from aitbuild.engine.digests import MISSING, Digests, digest_text
from aitbuild.engine.observations import Observations
from aitbuild.engine.snapshot import UNSTEADY, Observed, Snapshot
from aitbuild.engine.step import Step
from aitbuild.support.files import write_text

Way = Literal["run", "cached", "reloaded"]

_FORMAT = 2


class Ledger:
    def __init__(self, folder: Path, cache: Cache | None, project_folder: Path) -> None:
        self.digests = Digests(folder / "digests.json")
        self._folder = folder
        self._cache = cache
        self._project_folder = project_folder

    def snapshot(self) -> Snapshot:
        return Snapshot(self.digests, self._project_folder)

    def reasons(self, step: Step, snapshot: Snapshot | None = None) -> list[str]:
        """Why the step must run. There are none if it is up to date."""
        receipt = self._receipt(step)
        return ["it is new"] if receipt is None else self._reasons(step, receipt, snapshot or self.snapshot())

    def perform(self, step: Step) -> Way:
        """Bring the step's outputs up to date."""
        inputs = self._inputs(step)
        cache = self._cache if step.is_cacheable else None
        key = digest_text(json.dumps([_FORMAT, inputs], sort_keys=True))

        def still_holds(observed: Observed) -> bool:
            return not self.snapshot().changes(observed, step.folder)

        way: Way = "cached"
        checkpoints: set[str] = set()
        observed = cache.fetch(key, step.outputs[0], still_holds) if cache else None
        if observed is None:
            seen, observed = self._run(step)
            way, checkpoints = "reloaded" if seen.is_reload else "run", seen.checkpoints

        if unsteady := {name: UNSTEADY for name, digest in self._inputs(step).items() if digest != inputs[name]}:
            inputs |= unsteady
        elif cache and way != "cached":
            cache.store(key, step.outputs[0], observed)
        receipt = {
            "format": _FORMAT,
            "inputs": inputs,
            "observed": observed,
            "checkpoints": sorted(checkpoints),
            "outputs": {path.name: self.digests.of(path) for path in step.outputs},
        }
        write_text(self._receipt_path(step), json.dumps(receipt))
        return way

    def files_read(self, step: Step) -> list[Path]:
        receipt = self._receipt(step)
        files = receipt["observed"]["files"] if receipt else {}
        read = (name for name, digest in files.items() if len(digest) == 64 or digest == UNSTEADY)
        return [Path(step.folder or "", name) for name in read]

    def _run(self, step: Step) -> tuple[Observations, Observed]:
        earlier: Observed = {}
        last = self._receipt(step) if step.reload else None
        if last:
            earlier = last["observed"] | {"files": _without(last["observed"]["files"], last["checkpoints"])}
        if step.reload and last and not self._reasons(step, last | {"observed": earlier}, self.snapshot()):
            seen = step.reload()
        else:
            seen = step.run() or Observations()
        observed = self.snapshot().record(seen, step.folder)
        return seen, {kind: now | earlier[kind] for kind, now in observed.items()} if seen.is_reload else observed

    def _reasons(self, step: Step, receipt: dict[str, Any], snapshot: Snapshot) -> list[str]:
        reasons = list(_differences(receipt["inputs"], self._inputs(step)))
        reasons += snapshot.changes(receipt["observed"], step.folder)
        for path in step.outputs:
            if (digest := self.digests.of(path)) != receipt["outputs"].get(path.name):
                reasons.append(f"{path.name} was {'deleted' if digest == MISSING else 'altered'}")
        return reasons

    def _receipt_path(self, step: Step) -> Path:
        return self._folder / "receipts" / step.target / f"{step.kind}-{step.outputs[0].name}.json"

    def _receipt(self, step: Step) -> dict[str, Any] | None:
        try:
            receipt: dict[str, Any] = json.loads(self._receipt_path(step).read_bytes())
            is_whole = (
                receipt["format"] == _FORMAT and {"inputs", "observed", "checkpoints", "outputs"} <= receipt.keys()
            )
        except (OSError, ValueError, TypeError, KeyError):
            return None
        return receipt if is_whole else None

    def _inputs(self, step: Step) -> dict[str, str]:
        facts = {name: digest_text(value) for name, value in step.facts.items()}
        return facts | {name: self.digests.of(path) for name, path in step.inputs.items()}


def _without(digests: dict[str, str], names: Container[str]) -> dict[str, str]:
    return {name: digest for name, digest in digests.items() if name not in names}


def _differences(before: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    changes = defaultdict(list)
    for name in {**now, **before}:
        if before.get(name) != now.get(name):
            changes["is new" if name not in before else "is gone" if name not in now else "changed"].append(name)
    yield from (f"{name} {change}" for change in ("changed", "is new", "is gone") for name in changes[change])
