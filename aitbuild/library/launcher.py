"""The C++ that launches each function's kernels in order, on the right tensors."""

import textwrap
from collections.abc import Callable, Iterator, Sequence

from aitbuild.codegen.renderer import Scope, Symbols
from aitbuild.codegen.source import Source
from aitbuild.codegen.templates import render
from aitbuild.formats.plan import launcher_name
from aitbuild.ir.computed import Computed
from aitbuild.ir.graph import Input, Node, Packed, Region, State
from aitbuild.ir.index import ZERO, Atom, Dim
from aitbuild.ir.module import dim_atom
from aitbuild.ir.scalar import Expr
from aitbuild.library.faults import faults_in, faults_of
from aitbuild.library.prefetching import weights_ahead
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
        rows = HostSymbols(function).size(launch.kernel.spec.domain.all_rows)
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
    bodies = _bodies(program, 0, lambda _, launch: f"probe::record({numbers[launch.kernel]}", is_recording=True)
    return render("record.cpp", entry="ait_record", kernels=kernels, functions=bodies)


class HostSymbols(Symbols):
    """With the names that the host's code has for a function's dims."""

    def __init__(self, function: ScheduledFunction) -> None:
        super().__init__()
        self.dims = {dim_atom(dim): f"d{number}" for number, dim in enumerate(function.signature.dims)}

    def expression(self, value: Expr) -> str:
        """It needs no statement before it."""
        return f"[&] {{ {' '.join(Scope(self).returning(value).splitlines())} }}()"

    def _inline_atom(self, atom: Atom) -> str:
        return self.expression(atom.value) if isinstance(atom, Computed) else super()._inline_atom(atom)


def _changes_state(function: ScheduledFunction, launch: Launch) -> bool:
    return any(isinstance(function.schedule.home(node).op, State) for node in launch.kernel.spec.written)


def _bodies(
    program: Program, variant: int, opening: Opening, is_recording: bool = False
) -> list[tuple[ScheduledFunction, str]]:
    flags = {fault: number for number, fault in enumerate(faults_of(program))}

    def body(function: ScheduledFunction) -> str:
        symbols, launches = HostSymbols(function), {launch.kernel: launch for launch in function.launches[variant]}
        ahead = weights_ahead(function.launches[variant], program.weight_offsets)

        def loop_head(region: Region) -> Iterator[str]:
            steps = symbols.size(region.steps)
            if not region.is_conditional:
                counter = symbols.dims[region] = f"step{len(region.chain)}"
                yield f"for (index {counter} = 0; {counter} < {steps}; ++{counter}) {{"
                return
            counter = f"steps{len(symbols.dims)}"  # which is read after the loop too
            symbols.dims |= {atom: counter for atom in (region, *region.steps_run.atoms) if isinstance(atom, Dim)}
            condition = _address(function.schedule.condition_of(region), function, program, symbols)
            goes_on = f"{counter} < 1" if is_recording else f"frame.goes_on({condition})"
            yield f"index {counter} = 0;"
            yield f"for (; {counter} < {steps} && {goes_on}; ++{counter}) {{"

        def lines(steps: Sequence[Step]) -> Iterator[str]:
            for step in steps:
                if isinstance(step, Repeat):
                    yield from loop_head(step.region)
                    yield from (f"  {line}" for line in lines(step.body))
                    yield "}"
                    continue
                launch = launches[step]
                pointers = [_address(node, function, program, symbols) for node in launch.tensors]
                pointers += [f"frame.faults + {flags[fault]}" for fault in faults_in(launch, function, program)]
                dims = [symbols.size(dim.as_index) for dim in launch.generated.symbols.dims]
                if step in ahead:
                    pointers.append(f"frame.weights + {ahead[step][0]}")
                    dims.append(str(ahead[step][1]))
                yield from f"{opening(function, launch)},".splitlines()
                yield f"             {{{', '.join(pointers)}}}, {{{', '.join(dims)}}});"

        return "\n".join(lines(function.schedule.steps))

    def whole_body(function: ScheduledFunction) -> str:
        if (few := program.for_few_rows(function)) is None or few.few_rows is None:
            return body(function)
        most = program.request.variants[0].backend.capabilities.few_rows
        return _returning_if(f"{HostSymbols(function).size(few.few_rows)} <= {most}", body(few)) + body(function)

    def every_path(function: ScheduledFunction) -> str:
        *others, last = program.paths_of(function)
        tests = (HostSymbols(path).expression(path.source.is_taken) for path in others)
        return "".join(map(_returning_if, tests, map(whole_body, others))) + whole_body(last)

    return [(function, every_path(function)) for function in program.functions]


def _returning_if(condition: str, body: str) -> str:
    return f"if ({condition}) {{\n{textwrap.indent(body, '  ')}\n  return;\n}}\n"


def _address(node: Node, function: ScheduledFunction, program: Program, symbols: Symbols) -> str:
    home, outputs = function.schedule.home(node), function.schedule.outputs
    if isinstance(home.op, Input):
        return f"frame.inputs[{home.op.position}]"
    if isinstance(home.op, Packed):
        return f"frame.weights + {program.weight_offsets[home.op.number]}"
    if home in outputs[len(function.signature.outputs) :]:
        return "frame.result_sizes"
    if home in outputs:
        return f"frame.outputs[{outputs.index(home)}]"
    start = function.arena.offsets.get(home, 0)  # an empty tensor has no place
    return f"frame.arena + {symbols.size(function.schedule.slots.get(node, ZERO) * largest_bytes(home) + start)}"
