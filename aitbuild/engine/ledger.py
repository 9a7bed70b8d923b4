"""Decides whether a step must run, from the receipt that its last run left.

A receipt holds the digests of the step's inputs and of its outputs, and is written as soon as the step
ends. So it stays true whenever a build is killed, which SCons's own record, written at exit, does not.
"""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

from aitbuild.engine.cache import Cache
from aitbuild.engine.digests import MISSING, Digests, digest_text
from aitbuild.engine.step import Step
from aitbuild.files import write_text
from aitbuild.observations import Observations
from aitbuild.stamps import current_stamp

Way = Literal["run", "cached", "reloaded"]

_FORMAT = 1
_UNSTEADY = "changed while it was read"


class Ledger:
    def __init__(self, folder: Path, cache: Cache | None, project_folder: Path) -> None:
        self.digests = Digests(folder / "digests.json")
        self._folder = folder
        self._cache = cache
        self._project_folder = project_folder
        self._observers: dict[str, Callable[[str], str]] = {
            "files": self.digests.of,
            "probes": lambda path: "present" if os.path.exists(path) else MISSING,
            "listings": _listing,
            "variables": lambda name: digest_text(os.environ[name]) if name in os.environ else MISSING,
        }

    def reasons(self, step: Step) -> list[str]:
        """Why the step must run. There are none if it is up to date."""
        receipt = self._receipt(step)
        return ["it is new"] if receipt is None else self._reasons(step, receipt)

    def perform(self, step: Step) -> Way:
        """Bring the step's outputs up to date."""
        inputs = self._inputs(step)
        cache = self._cache if step.is_cacheable else None
        key = digest_text(json.dumps(inputs, sort_keys=True))
        is_cached = cache is not None and cache.fetch(key, step.outputs[0])
        last = self._receipt(step) if step.reload else None
        if step.reload and last and not self._reasons(step, last, ignored=last["checkpoints"]):
            seen = step.reload()
        else:
            seen = (None if is_cached else step.run()) or Observations()

        if unsteady := {name: _UNSTEADY for name, digest in self._inputs(step).items() if digest != inputs[name]}:
            inputs |= unsteady
        elif cache is not None and not is_cached:
            cache.store(key, step.outputs[0])
        observed = self._observed(seen)
        if last and seen.is_reload:
            earlier = last["observed"] | {"files": _without(last["observed"]["files"], last["checkpoints"])}
            observed = {kind: now | earlier[kind] for kind, now in observed.items()}
        receipt = {
            "format": _FORMAT,
            "inputs": inputs,
            "observed": observed,
            "checkpoints": sorted(seen.checkpoints),
            "outputs": {path.name: self.digests.of(path) for path in step.outputs},
        }
        write_text(self._receipt_path(step), json.dumps(receipt))
        return "cached" if is_cached else "reloaded" if seen.is_reload else "run"

    def _reasons(self, step: Step, receipt: dict[str, Any], ignored: Container[str] = ()) -> list[str]:
        reasons = list(_differences(receipt["inputs"], self._inputs(step)))
        reasons += self._changed_observations(
            receipt["observed"] | {"files": _without(receipt["observed"]["files"], ignored)}
        )
        for path in step.outputs:
            if (digest := self.digests.of(path)) != receipt["outputs"].get(path.name):
                reasons.append(f"{path.name} was {'deleted' if digest == MISSING else 'altered'}")
        return reasons

    def files_read(self, step: Step) -> list[str]:
        receipt = self._receipt(step)
        files = receipt["observed"]["files"] if receipt else {}
        return [name for name, digest in files.items() if len(digest) == 64 or digest == _UNSTEADY]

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

    def _observed(self, seen: Observations) -> dict[str, dict[str, str]]:
        record = {
            kind: {name: observe(name) for name in sorted(getattr(seen, kind))}
            for kind, observe in self._observers.items()
        }
        record["files"] |= {name: _UNSTEADY for name, stamp in seen.files.items() if current_stamp(name) != stamp}
        return record

    def _changed_observations(self, record: dict[str, dict[str, str]]) -> Iterator[str]:
        changed = {
            kind: [name for name, was in record[kind].items() if observe(name) != was]
            for kind, observe in self._observers.items()
        }
        yield from (f"{name} changed" for name in self._by_package(changed["files"]))
        yield from (f"{name} appeared or went away" for name in self._by_package(changed["probes"]))
        yield from (f"the files in {name} changed" for name in self._by_package(changed["listings"]))
        yield from (f"the environment variable {name} changed" for name in changed["variables"])

    def _by_package(self, paths: Iterable[str]) -> list[str]:
        """Paths as a user knows them: relative to the manifest, or as the package that they belong to."""
        names = []
        for path in paths:
            _, installed, within = path.rpartition("-packages/")
            own = path.removeprefix(f"{self._project_folder}/")
            names.append(f"the package {within.split('/')[0].split('-')[0]}" if installed else own)
        return list(dict.fromkeys(names))


def _without(digests: dict[str, str], names: Container[str]) -> dict[str, str]:
    return {name: digest for name, digest in digests.items() if name not in names}


def _differences(before: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    changes = defaultdict(list)
    for name in {**now, **before}:
        if before.get(name) != now.get(name):
            changes["is new" if name not in before else "is gone" if name not in now else "changed"].append(name)
    yield from (f"{name} {change}" for change in ("changed", "is new", "is gone") for name in changes[change])


def _listing(folder: str) -> str:
    try:
        return digest_text("/".join(sorted(set(os.listdir(folder)) - {"__pycache__"})))
    except OSError:
        return MISSING
