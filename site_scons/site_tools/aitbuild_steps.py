"""An SCons tool that declares aitbuild's steps as targets."""

from pathlib import Path
from typing import Any

from SCons.Action import Action
from SCons.Builder import Builder
from SCons.Node.FS import File

from aitbuild.engine.scons_run import Worker


class StepFile(File):  # type: ignore[misc]
    """A file whose hash, and whose need to be rebuilt, come from the ledger."""

    __slots__ = ()

    def get_csig(self) -> str:
        return str(self.attributes.worker.ledger.digests.of(self.abspath))

    def is_up_to_date(self) -> bool:
        step = getattr(self.attributes, "step", None)
        return step is None or bool(self.attributes.worker.is_up_to_date(step))


def _perform(target: list[StepFile], source: list[StepFile], env: Any) -> int:
    return int(target[0].attributes.worker.perform(target[0].attributes.step))


def _declare(env: Any, worker: Worker) -> list[StepFile]:
    def node(path: Path) -> StepFile:
        file = env.fs.File(str(path))  # env.File would expand a `$` in the path
        file.__class__ = StepFile
        file.attributes.worker = worker
        return file  # type: ignore[no-any-return]

    builder = Builder(action=Action(_perform, strfunction=None))
    targets = []
    for step in worker.steps:
        outputs = builder(env, list(map(node, step.outputs)), [])
        env.Depends(outputs, list(map(node, step.inputs.values())))
        env.Requires(outputs, list(map(node, step.after)))
        env.Precious(outputs)  # a step that fails leaves its last good output
        for output in outputs:
            output.attributes.step = step
        targets += outputs
    return targets


def generate(env: Any) -> None:
    env.AddMethod(_declare, "AitbuildSteps")


def exists(env: Any) -> bool:
    return True
