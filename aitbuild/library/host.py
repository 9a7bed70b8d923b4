"""The header of a library, and the description of it that the runtime reads."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from aitbuild import __version__
from aitbuild.codegen.renderer import Scope
from aitbuild.codegen.templates import render
from aitbuild.formats.metadata import functions_of
from aitbuild.formats.plan import launcher_name
from aitbuild.ir.graph import State
from aitbuild.ir.index import Index
from aitbuild.library.faults import Fault, faults_of
from aitbuild.library.launcher import HostSymbols
from aitbuild.library.program import Program, ScheduledFunction, least_shared_bytes
from aitbuild.library.workspace import explain_workspace
from aitbuild.schedule.memory import largest_bytes
from aitbuild.support.files import data_folder


def header(metadata: Mapping[str, Any]) -> str:
    files = {"abi": "runtime/abi.h", "wrapper": "runtime/wrapper.h", "task_abi": "tasks/abi.h"}
    shared = {name: (data_folder("static") / file).read_text().rstrip() for name, file in files.items()}
    own = {"name": metadata["name"], "has_state": metadata["state"], "task": metadata.get("task")}
    return render("header.h", functions=functions_of(metadata), **own, **shared)


def description(program: Program, metadata: Mapping[str, Any], embeds_weights: bool, reports_faults: bool) -> str:
    name, text, variants = program.request.name, json.dumps(metadata), program.request.variants
    names = [x.name for x in variants] if len(variants) > 1 else [program.request.target_name]
    stored = [x for x in program.states if isinstance(x.op, State) and not x.op.starts_at_zero]
    offsets = program.largest_function.arena.offsets
    generator = program.module.generator
    return render(
        "host.cpp",
        name=name,
        version=__version__,
        functions=[_function_values(program.paths_of(function)) for function in program.functions],
        entry_points=[(0, name), *((n, f"{name}_{x.source.name}") for n, x in enumerate(program.functions))],
        target_name=program.request.target_name,
        variants={launcher_name(number): (names[number], x.backend.machine_test) for number, x in enumerate(variants)},
        headers=dict.fromkeys(header for x in variants for header in x.backend.machine_test.headers),
        shared_memory={launcher_name(number): least_shared_bytes(program, number) for number in range(len(variants))},
        embeds_weights=embeds_weights,
        program=program,
        generator_offset=next((offsets[x] for x in program.states if x.op is generator), -1),
        size_count=max(size_count(function) for function in program.functions),
        task=metadata.get("task"),
        record_bytes=metadata.get("task", {}).get("record_bytes", 0),
        arena_contents=explain_workspace(program),
        state_bytes=sum(map(largest_bytes, program.states)),
        stored_state_bytes=sum(map(largest_bytes, stored)),
        faults=[fault if reports_faults else Fault("AIT_OK", "") for fault in faults_of(program)],
        metadata=[text[start : start + 100] for start in range(0, len(text), 100)],
    )


def size_count(function: ScheduledFunction) -> int:
    """How many true sizes a call leaves in its session."""
    return sum(int(node.size) for node in function.schedule.outputs[len(function.signature.outputs) :])


def _function_values(paths: Sequence[ScheduledFunction]) -> dict[str, Any]:
    function, signature, symbols = paths[0], paths[0].signature, HostSymbols(paths[0])
    shapes = [[node.shape for node in path.schedule.outputs[: len(signature.outputs)]] for path in paths]
    tests = [symbols.expression(path.source.is_taken) for path in paths[:-1]]

    def chosen(sizes: Sequence[Index]) -> str:
        *others, last = map(symbols.size, sizes)
        return "".join(f"{test} ? {size} : " for test, size in zip(tests, others, strict=True) if size != last) + last

    by_axis = [list(zip(*output, strict=True)) for output in zip(*shapes, strict=True)]  # each path's size
    most = {dim.name: dim.max for dim in signature.dims}
    return {
        "name": function.source.name,
        "signature": signature,
        "dim_numbers": {dim.name: number for number, dim in enumerate(signature.dims)},
        "output_shapes": [list(map(chosen, axes)) for axes in by_axis],
        "largest_inputs": [[extent.size(most) for extent in port.shape] for port in signature.inputs],
        "largest_outputs": [[max(size.high for size in sizes) for sizes in axes] for axes in by_axis],
        "conditions": [(Scope(symbols).returning(x.holds), x.message) for x in function.source.conditions],
    }
