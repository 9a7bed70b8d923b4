"""The end of the compiler: a program becomes the text of every source file."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from aitbuild.codegen.templates import render
from aitbuild.formats.plan import Plan, PlannedKernel, launcher_name
from aitbuild.formats.signature import METADATA_FORMAT
from aitbuild.ir.graph import State
from aitbuild.ir.module import describe_size
from aitbuild.library import host
from aitbuild.library.launcher import launcher, recorder
from aitbuild.library.program import Program, ScheduledFunction, least_shared_bytes

_LARGE_WEIGHT_BYTES = 512 << 20  # well under 2 GB, since one program may link several models


def plan_of(program: Program) -> Plan:
    kernels: dict[str, PlannedKernel] = {}
    untuned = []
    for number, variant in enumerate(program.request.variants):
        for _, launch in program.launches(number):
            for source in launch.sources:
                planned = kernels.setdefault(source.name, PlannedKernel(source.text, [], []))
                planned.origins.extend(launch.kernel.origins)
                planned.variants.extend({number} - {*planned.variants})
            untuned += [": ".join((variant.name, *x.place)) for x in launch.choices if x.is_typical and not x.locked]

    metadata = metadata_of(program)
    files = _common_files(program, metadata, program.request.embeds_weights, reports_faults=True)
    launchers = [launcher(program, number) for number in range(len(program.request.variants))]
    if len(launchers) == 1:
        files["host.cpp"] += "\n" + launchers[0]
    else:
        files |= {f"{launcher_name(number)}.cpp": text for number, text in enumerate(launchers)}
    files["exports.map"] = render("exports.map", name=program.request.name)
    return Plan(kernels, files, metadata, program.weight_layout, sorted(set(untuned)), program.main_loops)


def probe_files(program: Program, kernels: Sequence[str]) -> dict[str, str]:
    """For the program that tunes and profiles, in which any of these kernels can take any launch's place.

    Its data is made up, so a bad index or an overflow means nothing there.
    """
    metadata = {key: value for key, value in metadata_of(program).items() if key != "task"}
    files = _common_files(program, metadata, embeds_weights=True, reports_faults=False)
    files["host.cpp"] += "\n" + recorder(program, kernels)
    return files


def _common_files(
    program: Program, metadata: dict[str, Any], embeds_weights: bool, reports_faults: bool
) -> dict[str, str]:
    name, is_large = program.request.name, program.weight_offsets[-1] >= _LARGE_WEIGHT_BYTES
    return {
        "host.cpp": host.description(program, metadata, embeds_weights, reports_faults),
        f"{name}.h": host.header(metadata),
        "runner.cpp": render("runner.cpp", name=name, task=metadata.get("task")),
    } | ({"weights.cpp": render("weights.cpp", is_large=is_large)} if embeds_weights else {})


def metadata_of(program: Program) -> dict[str, Any]:
    """Its `signature` and `output_shapes` are the first function's."""
    request, functions = program.request, [_function_metadata(x, program) for x in program.functions]
    metadata = {
        "format": METADATA_FORMAT,
        "name": request.name,
        "target": request.target_name,
        "device": request.variants[0].backend.device,
        "precision": program.module.precision(request.precision),
        "signature": functions[0]["signature"],
        "output_shapes": functions[0]["output_shapes"],
        "functions": functions,
        "weights": "embedded" if request.embeds_weights else "external",
        "weight_bytes": program.weight_offsets[-1],
        "workspace_bytes": program.largest_function.arena.size,
        "state": [node.op.name.removeprefix("model.") for node in program.states if isinstance(node.op, State)],
        "launches": sum(len(function.schedule.kernels) for function in program.functions),
    }
    if program.module.notes.task:
        metadata["task"] = program.module.notes.task
    if request.variants[0].backend.static_shared_bytes:
        needs = {variant.name: least_shared_bytes(program, number) for number, variant in enumerate(request.variants)}
        metadata["shared_memory_bytes"] = needs
    return metadata


def _function_metadata(function: ScheduledFunction, program: Program) -> dict[str, Any]:
    """Its launches are those of the first path."""
    paths, for_few_rows = program.paths_of(function), program.for_few_rows(function)

    def described(output: int, axis: int) -> str:
        sizes = (path.schedule.outputs[output].shape[axis] for path in paths)
        return " or ".join(dict.fromkeys(describe_size(size, function.signature.dims) for size in sizes))

    outputs = function.schedule.outputs[: len(function.signature.outputs)]
    return {
        "name": function.source.name,
        "signature": asdict(function.signature),
        "output_shapes": [[described(number, axis) for axis in range(x.rank)] for number, x in enumerate(outputs)],
        "paths": len(paths),
        "constants": function.source.constants,
        "parameters": list(function.source.parameters),
        "changes_state": bool(function.source.changed_state),
        "launches": len(function.schedule.kernels),
        "launches_with_few_rows": len((for_few_rows or function).schedule.kernels),
    }
