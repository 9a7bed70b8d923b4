"""The two stages that build the probe: the program in which kernels are tuned and profiled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from aitbuild.backends.sources import sources_for
from aitbuild.engine.digests import Digests, digest_text
from aitbuild.engine.step import Step, text_step
from aitbuild.formats import export_files
from aitbuild.library.planning import probe_files
from aitbuild.library.program import Program
from aitbuild.measure.inputs import Inputs
from aitbuild.measure.probe import ProbeProgram, Site
from aitbuild.pipeline import build_folder, pack_steps, stages
from aitbuild.pipeline.facts import own_code
from aitbuild.pipeline.job import Job, TargetJob
from aitbuild.pipeline.stage_runner import StageRunner
from aitbuild.support.errors import UsageError
from aitbuild.toolchain.tool_steps import Tools


@dataclass(frozen=True)
class Device:
    """Where and how a model is timed."""

    via: Sequence[str] = ()
    threads: int = 0
    timeout: float | None = None


def probing_job(job: Job, device: Device, command: str) -> Job:
    for target in (part.target for part in job.targets):
        if target.members:
            names = " and ".join(f"-t {member.name}" for member in target.members)
            raise UsageError(f"{command} takes one machine's target at a time: use {names}")
        target.require_runnable(command, device.via)
    return job


def build_probe(runner: StageRunner, part: TargetJob, program: Program, candidates: Mapping[str, str]) -> ProbeProgram:
    """With the program's own kernels, and those of `candidates`, by name and text, that compile."""
    job, ledger, launches = runner.job, runner.ledger, program.launches(0)
    tools = _tools(job, part, ledger.digests)
    tools.link_static_folder()
    own = {source.name: source.text for _, launch in launches for _, source in launch.table}
    first_step = len(runner.steps)
    runner.run(partial(_compile_stage, part, program.main_loops, own, candidates))

    compiled = {name: _compile(tools, name, text) for name, text in {**own, **candidates}.items()}
    objects = {name: step.outputs[0] for name, step in compiled.items() if not ledger.reasons(step)}
    runner.run(
        partial(_link_stage, part, program.main_loops, probe_files(program, list(objects)), list(objects.values()))
    )
    build_folder.remove_unused_sources(tools.folder, runner.steps[first_step:])

    shared = "".join(ledger.digests.of(step.outputs[0]) for step in _main_loops(tools, program.main_loops))
    sites = [
        Site(
            [x.name for x in program.module.functions].index(function.source.name),
            x.kernel,
            list(map(function.schedule.home, x.tensors)),
            len(x.generated.symbols.reads),
            x.name_for,
        )
        for function, x in launches
    ]
    return ProbeProgram(
        runner.steps[-1].outputs[0],
        {name: digest_text(shared + ledger.digests.of(path)) for name, path in objects.items()},
        sites,
        Inputs(program.module.functions, job.folders.export / export_files.REFERENCE),
        program.weight_offsets[-1],
        sources_for(part.target.spec).is_host,
    )


def _tools(job: Job, part: TargetJob, digests: Digests) -> Tools:
    """In a folder of its own, with a build's command lines, so that a build finds the winners in the cache."""
    tools = stages.tools_for(job, part, digests)
    return replace(tools, folder=tools.folder / "probe", target=f"{tools.target}/probe")


def _compile(tools: Tools, name: str, text: str) -> Step:
    return tools.compile_generated(stages.kernel_file(name, tools), text, is_kernel=True)


def _compile_stage(
    part: TargetJob,
    main_loops: Sequence[str],
    own: Mapping[str, str],
    candidates: Mapping[str, str],
    job: Job,
    digests: Digests,
) -> list[Step]:
    tools = _tools(job, part, digests)
    steps = _fixed_parts(tools, main_loops)
    for name, text in {**own, **candidates}.items():
        steps.append(text_step(tools.folder / "sources" / stages.kernel_file(name, tools), text, tools.target))
        steps.append(replace(_compile(tools, name, text), may_fail=name not in own))
    return steps


def _link_stage(
    part: TargetJob,
    main_loops: Sequence[str],
    files: Mapping[str, str],
    kernels: list[Path],
    job: Job,
    digests: Digests,
) -> list[Step]:
    tools, name = _tools(job, part, digests), job.project.manifest.name
    embed = tools.embed()
    parts = [
        tools.compile_generated("host.cpp", files["host.cpp"], is_kernel=False, header=f"{name}.h"),
        tools.compile_generated("runner.cpp", files["runner.cpp"], is_kernel=False),
        pack_steps.pack_into_object(job, part.target, embed, own_code(digests)),
        *stages.operators(job, tools),
    ]
    objects = [*(step.outputs[0] for step in (*parts, *_fixed_parts(tools, main_loops))), *kernels]
    sources = (text_step(tools.folder / "sources" / file, text, tools.target) for file, text in files.items())
    return [*sources, embed, *parts, tools.link_program("probe", objects, tools.toolchain.gpu_libraries)]


def _fixed_parts(tools: Tools, main_loops: Sequence[str]) -> list[Step]:
    names = ("probe/probe.cpp", sources_for(tools.toolchain.target).stopwatch)
    own = (tools.compile_runtime(name, is_kernel=False) for name in names)
    return [*own, *stages.runtime(tools), *_main_loops(tools, main_loops)]


def _main_loops(tools: Tools, further: Sequence[str]) -> list[Step]:
    return [*stages.main_loops(tools), *(tools.compile_runtime(name, is_kernel=True) for name in further)]
