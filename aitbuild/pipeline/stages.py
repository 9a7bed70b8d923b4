"""The build's two graphs of steps.

The kernels are known only once the plan exists, and SCons cannot add targets to a run that has begun.
So the first stage has fixed outputs, and the second is declared from the plan.
"""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from aitbuild.backends.sources import sources_for
from aitbuild.engine.digests import Digests
from aitbuild.engine.step import Step, text_step
from aitbuild.formats import export_files
from aitbuild.formats.origins import layers_of, read_origins
from aitbuild.formats.plan import Plan, launcher_name
from aitbuild.pipeline import check_steps, pack_steps, plan_step, publish_steps
from aitbuild.pipeline.export_step import export_step
from aitbuild.pipeline.facts import own_code
from aitbuild.pipeline.job import Job, TargetJob
from aitbuild.toolchain.tool_steps import Tools

Stage = Callable[[Job, Digests], list[Step]]  # it is pickled, for SCons to call

RUNNER = "runner/command_line.cpp"


def export_stage(job: Job, digests: Digests) -> list[Step]:
    return [export_step(job)]


def first_stage(job: Job, digests: Digests) -> list[Step]:
    code = own_code(digests)
    steps = export_stage(job, digests)
    for part in job.targets:  # while the export keeps one core busy
        tools = tools_for(job, part, digests)
        steps += [tools.compile_runtime(RUNNER, is_kernel=False), *runtime(tools)]
        steps += _task_runtime(job, tools).values()
        steps += [step for variant in _variant_tools(tools, part) for step in main_loops(variant)]
    return steps + [plan_step.plan_step(job, part.target, code) for part in job.targets]


def second_stage(job: Job, digests: Digests) -> list[Step]:
    code = own_code(digests)
    steps = [check_steps.check_step(job, code)]  # beside the compilers, since it and the plan would share Python's lock
    for part in job.targets:
        steps += _from_plan(job, part, tools_for(job, part, digests), code)
    return steps


def unpublished_stage(job: Job, digests: Digests) -> list[Step]:
    """The second stage up to the library and its runner, which then lie in the target's work folder."""
    code = own_code(digests)
    return [step for part in job.targets for step in _from_plan(job, part, tools_for(job, part, digests), code, False)]


def tools_for(job: Job, part: TargetJob, digests: Digests) -> Tools:
    return Tools(part.toolchains[0], job.folders.work_for(part.target), part.target.folder_name, digests)


def _variant_tools(tools: Tools, part: TargetJob) -> list[Tools]:
    if len(part.toolchains) == 1:
        return [tools]
    return [
        Tools(toolchain, tools.folder, tools.target, tools.digests, f".{variant.folder_name}", tools.commands)
        for toolchain, variant in zip(part.toolchains, part.target.variants, strict=True)
    ]


def runtime(tools: Tools) -> list[Step]:
    return [tools.compile_runtime(name, is_kernel=False) for name in sources_for(tools.toolchain.target).runtime]


def _task_runtime(job: Job, tools: Tools) -> dict[str, Step]:
    if not job.project.manifest.has_tables:
        return {}
    return {
        "library": tools.compile_runtime("tasks/tasks.cpp", is_kernel=False, flags=("-O2",)),
        "runner": tools.compile_runtime("runner/task_commands.cpp", is_kernel=False),
        "tables": tools.compile_runtime("tasks/no_tables.cpp", is_kernel=False, flags=("-fno-lto",)),
    }


def kernel_file(name: str, tools: Tools) -> str:
    return f"{name}.{sources_for(tools.toolchain.target).kernel_suffix}"


def main_loops(tools: Tools) -> list[Step]:
    return [tools.compile_runtime(name, is_kernel=True) for name in sources_for(tools.toolchain.target).main_loops]


def operators(job: Job, tools: Tools) -> list[Step]:
    """The sources of the manifest's custom operators."""
    project, kind = job.project, tools.toolchain.target.kind
    files: list[Path] = []
    for name, spec in project.manifest.operators.items():
        if not (sources := spec.sources(kind)):
            raise project.error(("operators", name), f"it has no source for {kind}; add one, as in `{kind}: FILE`")
        files += map(project.path, sources)
    return [tools.compile_users(file, number) for number, file in enumerate(dict.fromkeys(files))]


def _from_plan(job: Job, part: TargetJob, tools: Tools, code: dict[str, str], publishes: bool = True) -> Iterator[Step]:
    manifest, target, folder = job.project.manifest, part.target, tools.folder
    name, plan = manifest.name, Plan.read(folder / plan_step.PLAN)
    made: dict[str, Step] = {}  # by their roles in a prefix
    weights: list[Path] = []
    if manifest.options.weights == "external":  # first, since packing takes longest
        made["weights"] = pack_steps.pack_into_file(job, target, plan.weight_layout, code)
        yield made["weights"]
    else:
        yield (embed := tools.embed())
        yield (pack := pack_steps.pack_into_object(job, target, embed, code))
        weights += pack.outputs
    yield from (text_step(folder / "sources" / file, text, tools.target) for file, text in plan.files.items())
    objects = [step.outputs[0] for step in runtime(tools)]
    yield (host := tools.compile_generated("host.cpp", plan.files["host.cpp"], is_kernel=False, header=f"{name}.h"))
    objects.append(host.outputs[0])
    yield from _kernels(job, part, tools, plan, objects)

    if for_task := _task_runtime(job, tools):
        yield (tables := pack_steps.pack_tables(job, for_task["tables"], code))
        objects += [*for_task["library"].outputs, *tables.outputs]
    objects += weights
    made["shared"] = tools.link_shared(name, objects)  # even if it is not wanted, since it shows what the library needs
    if "static" in manifest.options.link:
        made["static"] = tools.link_static(name, objects)
    yield (main := tools.compile_generated("runner.cpp", plan.files["runner.cpp"], is_kernel=False))
    library = made["shared" if "shared" in manifest.options.link else "static"]
    parts = (main, tools.compile_runtime(RUNNER, is_kernel=False), *([for_task["runner"]] if for_task else []), library)
    made["runner"] = tools.link_program(f"{name}-run", [x.outputs[0] for x in parts], tools.toolchain.runtime_libraries)
    yield from (step for role, step in made.items() if role != "weights")
    if not publishes:
        return
    files = {role: step.outputs[0] for role, step in made.items()}
    checks = [check_steps.verify_step(job, target, files, code)] if part.verifies else []
    checks.append(check_steps.record_step(job, part, code))
    yield from checks

    commands = [{"directory": str(folder), "file": file, "arguments": words} for file, words in tools.commands.items()]
    yield text_step(folder / "compile_commands.json", json.dumps(commands, indent=1), tools.target)
    yield from publish_steps.steps(job, part, plan, files, checks, code, tools.digests)


def _kernels(job: Job, part: TargetJob, tools: Tools, plan: Plan, objects: list[Path]) -> Iterator[Step]:
    """Adds to `objects`. Variants have functions of the same names, so each becomes one object that hides its own."""
    variants = _variant_tools(tools, part)
    compiled: list[list[Step]] = [[] for _ in variants]
    for name, kernel in plan.kernels.items():
        file, layers = kernel_file(name, tools), partial(_layers, job, kernel.origins)
        yield text_step(tools.folder / "sources" / file, kernel.text, tools.target, layers)
        for number in kernel.variants:
            compiled[number].append(
                variants[number].compile_generated(file, kernel.text, is_kernel=True, layers=layers)
            )
    for number, (variant, steps) in enumerate(zip(variants, compiled, strict=True)):
        steps += [variant.compile_runtime(name, is_kernel=True) for name in plan.main_loops]
        steps += operators(job, variant)
        if variant.tag:
            file = f"{launcher_name(number)}.cpp"
            steps.append(variant.compile_generated(file, plan.files[file], is_kernel=False))
        yield from steps
        own = [step.outputs[0] for step in (*main_loops(variant), *steps)]
        if variant.tag:
            yield (
                merged := variant.merge(tools.folder / "objects" / f"all{variant.tag}.o", own, launcher_name(number))
            )
            own = list(merged.outputs)
        objects += own


def _layers(job: Job, numbers: list[int]) -> list[str]:
    return layers_of(read_origins(job.folders.export / export_files.ORIGINS), numbers)
