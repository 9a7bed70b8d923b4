"""What it means when a kernel sets each of its flags."""

from dataclasses import dataclass

from aitbuild.formats.signature import Signature
from aitbuild.ir.graph import Input
from aitbuild.ir.module import describe_size
from aitbuild.ir.scalar import Indirect, loads
from aitbuild.library.program import Launch, Program, ScheduledFunction

_MOST_LAYERS = 3  # in one message


@dataclass(frozen=True)
class Fault:
    status: str
    message: str
    spoils_state: bool = False  # whether its function changes the state


def faults_of(program: Program) -> list[Fault]:
    """In the order in which a call meets them. The first that is set is the one reported."""
    launches = (pair for variant in range(len(program.request.variants)) for pair in program.launches(variant))
    return list(dict.fromkeys(fault for function, launch in launches for fault in faults_in(launch, function, program)))


def faults_in(launch: Launch, function: ScheduledFunction, program: Program) -> list[Fault]:
    """In the order of the kernel's flags."""
    symbols = launch.generated.symbols
    faults = [("AIT_CHECK_FAILED", message) for message in symbols.requirements]
    if symbols.may_overflow:
        faults.append(("AIT_OVERFLOW", _overflow_message(launch, program)))
    if symbols.indices:
        faults.append(("AIT_INDEX_OUT_OF_RANGE", _index_message(symbols.indices, function.signature)))
    # Each function has flags of its own, so that their order is that of its kernels.
    place = f"{function.source.name}: " if len(program.functions) > 1 else ""
    return [Fault(status, place + message, bool(function.source.changed_state)) for status, message in faults]


def _overflow_message(launch: Launch, program: Program) -> str:
    """It names the layers whose results the kernel stores, and then the others that share the kernel."""
    origins = program.optimised.graph.origins
    stored = [origins[node] for node in launch.generated.symbols.may_overflow if node in origins]
    layers = list(dict.fromkeys(program.module.notes.layers[number] for number in (*stored, *launch.kernel.origins)))
    place = " or ".join(layers[:_MOST_LAYERS]) or "the model"
    return (
        f"a value in {place} is too large for float16; "
        "build with that module under options.keep_float32, or with precision: bfloat16"
    )


def _index_message(indices: list[Indirect], signature: Signature) -> str:
    causes = []
    for index in indices:
        names = [signature.inputs[op.position].name for x in loads(index.value) if isinstance(op := x.source.op, Input)]
        origin = f"from input '{names[0]}'" if names else "that the model computed"
        size = describe_size(index.extent, signature.dims)
        causes.append((not names, f"an index {origin} is out of range for size {size}"))
    return ", or ".join(dict.fromkeys(text for _, text in sorted(causes)))
