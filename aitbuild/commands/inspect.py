"""`aitbuild inspect`: what the compiler makes of a model. It compiles nothing."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aitbuild.engine.events import Listener
from aitbuild.formats import export_files
from aitbuild.formats.origins import Origin, layers_of, read_origins
from aitbuild.ir.graph import Concat, Input, Node
from aitbuild.ir.module import describe_size
from aitbuild.library.planning import metadata_of
from aitbuild.library.program import Launch, ScheduledFunction
from aitbuild.pipeline import plan_step
from aitbuild.pipeline.settings import Settings
from aitbuild.pipeline.stage_runner import running_stages
from aitbuild.pipeline.stages import export_stage
from aitbuild.schedule import dispatch
from aitbuild.schedule.memory import bytes_in_arena


@dataclass(frozen=True)
class Dispatched:
    most_rows: int | None
    kernel: str
    parameters: dict[str, int | str]


@dataclass(frozen=True)
class LaunchFacts:
    description: str
    kernels: list[Dispatched]
    is_tuned: bool
    layers: list[str]
    operators: list[Origin]
    reason: str  # why it is no part of an earlier one
    follows: list[int]  # the launches whose results it reads
    inputs: list[str]
    outputs: list[str]
    function: str
    is_for_few_rows: bool  # whether it is in the function's second schedule


@dataclass(frozen=True)
class Block:
    """A tensor in the arena, with every dim at its max."""

    tensor: str
    offset: int
    bytes: int
    first: int  # the launch that writes it
    last: int


@dataclass(frozen=True)
class Inspection:
    metadata: dict[str, Any]
    launches: list[LaunchFacts]
    blocks: list[Block]
    profiles: list[dict[str, Any]]  # the last `profile`, if it was of these kernels


def inspect(settings: Settings, listener: Listener) -> Inspection:
    job = settings.job(has_toolchains=False)
    target = job.only_target("inspect").target
    with running_stages(job, settings.job_count(), listener) as stages:
        stages.run(export_stage)
        program, origins = plan_step.lowered(job, target), read_origins(job.folders.export / export_files.ORIGINS)
    launches: list[LaunchFacts] = []
    blocks = [_block(node, program.functions[0], 0, max(len(program.launches(0)) - 1, 0)) for node in program.states]
    for function in program.schedules:
        start, writers = len(launches), dict[Node, list[int]]()
        for launch in function.launches[-1]:
            launches.append(_facts(function, launch, origins, writers))
            for node in launch.kernel.spec.written:
                earlier = writers.get(node, []) if isinstance(node.op, Concat) else []  # which wrote its other parts
                writers[function.schedule.home(node)] = [*earlier, len(launches) - 1]
        scratch = {node: lifetime for node, lifetime in function.arena.lifetimes.items() if node not in program.states}
        blocks += [_block(node, function, start + first, start + last) for node, (first, last) in scratch.items()]
    names = {kernel.kernel for launch in launches for kernel in launch.kernels}
    return Inspection(metadata_of(program), launches, blocks, _profiles(job.folders.work_for(target), names))


def _block(node: Node, function: ScheduledFunction, first: int, last: int) -> Block:
    shape = ", ".join(describe_size(size, function.signature.dims) for size in node.shape)
    return Block(f"{node.dtype.name} [{shape}]", function.arena.offsets[node], bytes_in_arena(node), first, last)


def _facts(
    function: ScheduledFunction, launch: Launch, origins: Sequence[Origin], writers: dict[Node, list[int]]
) -> LaunchFacts:
    kernel, signature, home = launch.kernel, function.signature, function.schedule.home
    read, written = (dict.fromkeys(map(home, tensors)) for tensors in (kernel.spec.read, kernel.spec.written))
    kernels = [
        Dispatched(most_rows, source.name, candidate.parameters if candidate else {})
        for (most_rows, source), (_, candidate) in zip(launch.table, dispatch.table(launch.choices), strict=True)
    ]
    return LaunchFacts(
        kernel.spec.description,
        kernels,
        any(choice.locked for choice in launch.choices),
        layers_of(origins, kernel.origins),
        [origins[number] for number in kernel.origins],
        kernel.reason,
        sorted({number for node in read for number in writers.get(node, ())}),
        [signature.inputs[node.op.position].name for node in read if isinstance(node.op, Input)],
        [
            port.name
            for port, node in zip(signature.outputs, function.schedule.outputs, strict=False)
            if node in written
        ],
        function.source.name,
        function.few_rows is not None,
    )


def _profiles(folder: Path, names: set[str]) -> list[dict[str, Any]]:
    try:
        profiles: list[dict[str, Any]] = json.loads((folder / plan_step.PROFILE).read_text())
        return [x for x in profiles if "function" in x and {kernel["name"] for kernel in x["kernels"]} <= names]
    except (OSError, ValueError, KeyError, TypeError):
        return []
