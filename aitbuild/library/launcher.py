"""The C++ that launches each function's kernels in order, on the right tensors."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from aitbuild.codegen.renderer import Symbols
from aitbuild.codegen.source import Source
from aitbuild.codegen.templates import render
from aitbuild.formats.plan import launcher_name
from aitbuild.ir.graph import Input, Node, Packed, State
from aitbuild.ir.index import ZERO
from aitbuild.ir.module import dim_atom
from aitbuild.library.faults import faults_in, faults_of
from aitbuild.library.program import Launch, Program, ScheduledFunction
from aitbuild.schedule.memory import largest_bytes
from aitbuild.schedule.tree import Repeat, Step

# Gives a launch's statement, up to the comma before its pointers.
Opening = Callable[[ScheduledFunction, Launch], str]


def launcher(program: Program, variant: int) -> str:
    launches = program.launches(variant)
    changing = ((function, launch) for function, launch in reversed(launches) if _changes_state(function, launch))
    first_changes = {function.title: launch for function, launch in changing}

    def name_of(source: Source, launch: Launch) -> str:
        if (fallback := launch.fallbacks.get(source)) is None:
            return source.name
        return f"(frame.shared_memory_bytes < {fallback.below_bytes} ? {fallback.source.name} : {source.name})"

    def opening(function: ScheduledFunction, launch: Launch) -> str:
        *small, (_, large) = launch.table
        rows = host_symbols(function).size(launch.kernel.spec.domain.all_rows)
        kernel = "".join(f"{rows} <= {most} ? {name_of(source, launch)} : " for most, source in small)
        notice = "frame.begin_changing_state();\n" if launch is first_changes.get(function.title) else ""
        return f"{notice}frame.launch({kernel}{name_of(large, launch)}"

    names = dict.fromkeys(source.name for _, launch in launches for source in launch.sources)
    return render(
        "launch.cpp", entry=launcher_name(variant), kernels=names, functions=_bodies(program, variant, opening)
    )


def recorder(program: Program, kernels: Sequence[str]) -> str:
    """In place of the launcher: it only tells static/probe what each launch's arguments are."""
    numbers = {launch.kernel: number for number, (_, launch) in enumerate(program.launches(0))}
    bodies = _bodies(program, 0, lambda _, launch: f"probe::record({numbers[launch.kernel]}")
    return render("record.cpp", entry="ait_record", kernels=kernels, functions=bodies)


def host_symbols(function: ScheduledFunction) -> Symbols:
    """With the names that the host's code has for the function's dims."""
    symbols = Symbols()
    symbols.dims = {dim_atom(dim): f"d{number}" for number, dim in enumerate(function.signature.dims)}
    return symbols


def _changes_state(function: ScheduledFunction, launch: Launch) -> bool:
    return any(isinstance(function.schedule.home(node).op, State) for node in launch.kernel.spec.written)


def _bodies(program: Program, variant: int, opening: Opening) -> list[tuple[ScheduledFunction, str]]:
    flags = {fault: number for number, fault in enumerate(faults_of(program))}

    def body(function: ScheduledFunction) -> str:
        symbols, launches = host_symbols(function), {launch.kernel: launch for launch in function.launches[variant]}

        def lines(steps: Sequence[Step]) -> Iterator[str]:
            for step in steps:
                if isinstance(step, Repeat):
                    counter = symbols.dims[step.region] = f"step{len(step.region.chain)}"
                    yield f"for (index {counter} = 0; {counter} < {symbols.size(step.region.steps)}; ++{counter}) {{"
                    yield from (f"  {line}" for line in lines(step.body))
                    yield "}"
                    continue
                launch = launches[step]
                pointers = [_address(node, function, program, symbols) for node in launch.tensors]
                pointers += [f"frame.faults + {flags[fault]}" for fault in faults_in(launch, function, program)]
                dims = [symbols.dims[dim] for dim in launch.generated.symbols.dims]
                yield from f"{opening(function, launch)},".splitlines()
                yield f"             {{{', '.join(pointers)}}}, {{{', '.join(dims)}}});"

        return "\n".join(lines(function.schedule.steps))

    def whole_body(function: ScheduledFunction) -> str:
        if (few := program.for_few_rows(function)) is None or few.few_rows is None:
            return body(function)
        rows, most = (
            host_symbols(function).size(few.few_rows),
            program.request.variants[0].backend.capabilities.few_rows,
        )
        return f"if ({rows} <= {most}) {{\n{textwrap.indent(body(few), '  ')}\n  return;\n}}\n{body(function)}"

    return [(function, whole_body(function)) for function in program.functions]


def _address(node: Node, function: ScheduledFunction, program: Program, symbols: Symbols) -> str:
    home, outputs = function.schedule.home(node), function.schedule.outputs
    if isinstance(home.op, Input):
        return f"frame.inputs[{home.op.position}]"
    if isinstance(home.op, Packed):
        return f"frame.weights + {program.weight_offsets[home.op.number]}"
    if home in outputs:
        return f"frame.outputs[{outputs.index(home)}]"
    start = function.arena.offsets.get(home, 0)  # an empty tensor has no place
    return f"frame.arena + {symbols.size(function.schedule.slots.get(node, ZERO) * largest_bytes(home) + start)}"
