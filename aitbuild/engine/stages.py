"""The build's two graphs of steps.

The kernels are known only once the plan exists, and SCons cannot add targets to a run that has begun.
So the first stage has fixed outputs, and the second is declared from the plan.
"""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from aitbuild import export_files
from aitbuild.engine import model_steps
from aitbuild.engine.digests import Digests
from aitbuild.engine.job import Job, TargetJob
from aitbuild.engine.step import Step
from aitbuild.engine.tool_steps import Tools
from aitbuild.files import replacing, write_text
from aitbuild.origins import read_origins
from aitbuild.plan import Plan

# Whether each is compiled for the target's instruction set, as a kernel is.
_RUNTIME = {
    "cpu": {"runtime/api.cpp": False, "cpu/backend.cpp": False, "cpu/matmul.cpp": True, "cpu/attention.cpp": True},
    "cuda": {"runtime/api.cpp": False, "gpu/backend.cpp": False, "cuda/vendor.cpp": False},
    "rocm": {"runtime/api.cpp": False, "gpu/backend.cpp": False, "rocm/vendor.cpp": False},
}
_KERNEL_SUFFIXES = {"cpu": "cpp", "cuda": "cu", "rocm": "hip"}


def first_stage(job: Job, digests: Digests) -> list[Step]:
    code = model_steps.own_code(digests)
    steps = [model_steps.export_step(job)]
    for part in job.targets:
        steps += _runtime(part, tools_for(job, part, digests))  # while the export keeps one core busy
    return steps + [model_steps.plan_step(job, part.target, code) for part in job.targets]


def second_stage(job: Job, digests: Digests) -> list[Step]:
    code = model_steps.own_code(digests)
    return [step for part in job.targets for step in _from_plan(job, part, tools_for(job, part, digests), code)]


STAGES = (first_stage, second_stage)


def tools_for(job: Job, part: TargetJob, digests: Digests) -> Tools:
    return Tools(part.toolchain, job.folders.work_for(part.target), part.target.folder_name, digests)


def _runtime(part: TargetJob, tools: Tools) -> list[Step]:
    return [tools.compile_runtime(name, is_kernel) for name, is_kernel in _RUNTIME[part.target.spec.kind].items()]


def _from_plan(job: Job, part: TargetJob, tools: Tools, code: dict[str, str]) -> Iterator[Step]:
    manifest, target, folder = job.project.manifest, part.target, tools.folder
    plan = Plan.read(folder / model_steps.PLAN)
    yield model_steps.pack_step(job, target, code)  # first, since it is the longest
    yield from (_text_step(tools, folder / "sources" / name, text) for name, text in plan.files.items())

    objects = [
        tools.compile_generated("host.cpp", plan.files["host.cpp"], is_kernel=False, header=f"{manifest.name}.h")
    ]
    for name, kernel in plan.kernels.items():
        file, layers = f"{name}.{_KERNEL_SUFFIXES[target.spec.kind]}", partial(_layers, job, kernel.origins)
        yield _text_step(tools, folder / "sources" / file, kernel.text, layers)
        objects.append(tools.compile_generated(file, kernel.text, is_kernel=True, layers=layers))
    objects.append(tools.embed())
    yield from objects

    paths = [step.outputs[0] for step in (*_runtime(part, tools), *objects)]
    links = {"shared": tools.link_shared(manifest.name, paths)}  # verification loads it, even if it is not wanted
    if "static" in manifest.options.link:
        links["static"] = tools.link_static(manifest.name, paths)
    yield from links.values()
    checks = [model_steps.verify_step(job, target, links["shared"].outputs[0], code)] if part.verifies else []
    yield from checks

    commands = [
        {"directory": str(folder), "file": file, "arguments": command} for file, command in tools.commands.items()
    ]
    yield _text_step(tools, folder / "compile_commands.json", json.dumps(commands, indent=1))
    yield _text_step(tools, folder / "meta.json", json.dumps(plan.metadata, indent=1) + "\n")
    sources = {kind: links[kind].outputs[0] for kind in manifest.options.link} | {
        "header": folder / "sources" / f"{manifest.name}.h",
        "metadata": folder / "meta.json",
        "reference": job.folders.export / export_files.REFERENCE,
    }
    after = tuple(step.outputs[0] for step in (*links.values(), *checks))  # a failure leaves the last good prefix
    for role, source in sources.items():
        destination = job.folders.published(target)[role]
        run = partial(_publish, source, destination)
        yield Step(
            "publish", destination.name, (destination,), run, {source.name: source}, after=after, target=tools.target
        )


def _text_step(tools: Tools, path: Path, text: str, layers: Callable[[], list[str]] = list) -> Step:
    run = partial(write_text, path, text)
    return Step("source", path.name, (path,), run, facts={"the plan": text}, target=tools.target, layers=layers)


def _publish(source: Path, destination: Path) -> None:
    """By renaming, so that a process that has the old library loaded keeps it."""
    with replacing(destination) as temporary:
        shutil.copyfile(source, temporary)
        if destination.suffix == ".so":
            shutil.copymode(source, temporary)


def _layers(job: Job, numbers: list[int]) -> list[str]:
    origins = read_origins(job.folders.export / export_files.ORIGINS)
    return list(dict.fromkeys(origins[number].layer for number in numbers if number < len(origins)))
