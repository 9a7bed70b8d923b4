"""The files that are particular to one model: its header, its description and its launch sequence."""

import itertools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aitbuild import __version__
from aitbuild.codegen.cpu_features import feature_test
from aitbuild.codegen.faults import Fault, faults_in, faults_of
from aitbuild.codegen.program import Launch, Program, least_shared_bytes
from aitbuild.codegen.renderer import Scope, Symbols
from aitbuild.codegen.source import Source
from aitbuild.codegen.templates import render
from aitbuild.codegen.workspace import explain_workspace
from aitbuild.formats.plan import launcher_name
from aitbuild.ir.graph import Input, Node, Packed, State
from aitbuild.ir.module import SizeCondition, dim_atom
from aitbuild.schedule.dispatch import rows_of
from aitbuild.schedule.memory import largest_bytes
from aitbuild.schedule.specs import tensors_written
from aitbuild.support.files import data_folder


def header(program: Program, output_shapes: Sequence[Sequence[str]]) -> str:
    shared = {x: (data_folder("static") / "runtime" / f"{x}.h").read_text().rstrip() for x in ("abi", "wrapper")}
    name, signature = program.request.name, program.module.signature
    return render(
        "header.h", name=name, signature=signature, output_shapes=output_shapes, has_state=program.states, **shared
    )


def description(program: Program, metadata: Mapping[str, Any], embeds_weights: bool, reports_faults: bool) -> str:
    signature, outputs, symbols = program.module.signature, program.schedule.outputs, _symbols(program)
    text, most = json.dumps(metadata), {dim.name: dim.max for dim in signature.dims}
    variants = program.request.variants
    names = [x.name for x in variants] if len(variants) > 1 else [program.request.target_name]
    stored = [x for x in program.states if isinstance(x.op, State) and not x.op.starts_at_zero]
    return render(
        "host.cpp",
        name=program.request.name,
        version=__version__,
        signature=signature,
        target_name=program.request.target_name,
        variants={launcher_name(number): (names[number], x.target) for number, x in enumerate(variants)},
        is_x86=any(x.target.kind == "cpu" and x.target.machine == "x86_64" for x in variants),
        feature_test=feature_test,
        shared_memory={launcher_name(number): least_shared_bytes(program, number) for number in range(len(variants))},
        embeds_weights=embeds_weights,
        program=program,
        arena_contents=explain_workspace(program),
        state_bytes=sum(map(largest_bytes, program.states)),
        stored_state_bytes=sum(map(largest_bytes, stored)),
        dim_numbers={dim.name: number for number, dim in enumerate(signature.dims)},
        output_shapes=[[symbols.size(size) for size in node.shape] for node in outputs],
        largest_inputs=[[extent.size(most) for extent in port.shape] for port in signature.inputs],
        largest_outputs=[[size.high for size in node.shape] for node in outputs],
        faults=[fault if reports_faults else Fault("AIT_OK", "") for fault in faults_of(program)],
        conditions=[(_holds(condition, symbols), condition.message) for condition in program.module.conditions],
        metadata=[text[start : start + 100] for start in range(0, len(text), 100)],
    )


def launcher(program: Program, variant: int) -> str:
    launches, symbols = program.launches[variant], _symbols(program)

    first_change = next((number for number, launch in enumerate(launches) if _changes_state(launch, program)), None)

    def name_of(source: Source, launch: Launch) -> str:
        if (fallback := launch.fallbacks.get(source)) is None:
            return source.name
        return f"(frame.shared_memory_bytes < {fallback.below_bytes} ? {fallback.source.name} : {source.name})"

    def call(number: int) -> str:
        launch = launches[number]
        *small, (_, large) = launch.table
        rows = symbols.size(rows_of(launch.kernel.spec))
        kernel = "".join(f"{rows} <= {most} ? {name_of(source, launch)} : " for most, source in small)
        kernel += name_of(large, launch)
        notice = "frame.begin_changing_state();\n" if number == first_change else ""
        return f"{notice}frame.launch({kernel}"

    names = dict.fromkeys(source.name for launch in launches for source in launch.sources)
    values = {"function": launcher_name(variant), "kernels": names, "stretches": _stretches(program, launches, call)}
    return render("launch.cpp", signature=program.module.signature, **values)


def recorder(program: Program, kernels: Sequence[str]) -> str:
    """In place of the launcher: it only tells static/probe what each launch's arguments are."""
    stretches = _stretches(program, program.launches[0], lambda number: f"probe::record({number}")
    return render("record.cpp", signature=program.module.signature, kernels=kernels, stretches=stretches)


def _changes_state(launch: Launch, program: Program) -> bool:
    return any(isinstance(program.schedule.home(node).op, State) for node in tensors_written(launch.kernel.spec))


def _holds(condition: SizeCondition, symbols: Symbols) -> str:
    scope = Scope(symbols)
    return scope.returning(condition.holds)


def _symbols(program: Program) -> Symbols:
    symbols = Symbols()
    symbols.dims = {dim_atom(dim): f"d{number}" for number, dim in enumerate(program.module.signature.dims)}
    symbols.dims |= {kernel.loop.step: "step" for kernel in program.schedule.kernels if kernel.loop}
    return symbols


def _stretches(program: Program, launches: Sequence[Launch], call: Callable[[int], str]) -> list[Any]:
    """Each is a number of steps, or None outside a loop, and the launches of one step."""
    symbols, faults = _symbols(program), faults_of(program)

    def arguments(number: int) -> tuple[str, list[str], list[str]]:
        used = launches[number].generated.symbols
        pointers = [_address(program, node) for node in launches[number].tensors]
        pointers += [f"frame.faults + {faults.index(fault)}" for fault in faults_in(launches[number], program)]
        return call(number), pointers, [symbols.dims[dim] for dim in used.dims]

    by_loop = itertools.groupby(range(len(launches)), key=lambda number: launches[number].kernel.loop)
    return [(loop and symbols.size(loop.steps), list(map(arguments, same))) for loop, same in by_loop]


def _address(program: Program, node: Node) -> str:
    node, outputs = program.schedule.home(node), program.schedule.outputs
    if isinstance(node.op, Input):
        return f"frame.inputs[{node.op.position}]"
    if isinstance(node.op, Packed):
        return f"frame.weights + {program.weight_offsets[node.op.number]}"
    if node in outputs:
        return f"frame.outputs[{outputs.index(node)}]"
    return f"frame.arena + {program.arena.offsets.get(node, 0)}"  # an empty tensor has no place
