"""One unit of work. Each becomes an SCons target."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from aitbuild.engine.observations import Observations
from aitbuild.support.files import write_text


@dataclass(frozen=True)
class Step:
    kind: str  # export, plan, check, source, compile, pack, embed, link, verify or publish
    subject: str
    outputs: tuple[Path, ...]  # `run` replaces each one whole, or leaves it as it was
    run: Callable[[], Observations | None]
    # Everything that the outputs depend on, under names that mean something to a user and hold no path of
    # this machine: the names appear in --explain, and in the cache's keys.
    inputs: Mapping[str, Path] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)
    after: tuple[Path, ...] = ()  # must be up to date first, though their content does not matter
    target: str = ""
    folder: Path | None = None  # where the relative paths that `run` observes start from
    is_cacheable: bool = False
    may_fail: bool = False  # and the stage still succeeds
    layers: Callable[[], list[str]] = list  # the parts of the model that it is for
    remark: Callable[[], str] = str  # for the user, once it has run
    reload: Callable[[], Observations] | None = None  # in place of `run`, when only checkpoints have changed


def text_step(path: Path, text: str, target: str, layers: Callable[[], list[str]] = list) -> Step:
    run = partial(write_text, path, text)
    return Step("source", path.name, (path,), run, facts={"the plan": text}, target=target, layers=layers)
