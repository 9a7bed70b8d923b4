"""What makes a model's workspace large, for the message of a library that cannot allocate it."""

import itertools
import re

from aitbuild.ir.graph import Node, State
from aitbuild.ir.module import describe_size
from aitbuild.library.program import Program
from aitbuild.schedule.memory import Arena, bytes_in_arena

_MOST_TENSORS = 3
_MOST_NAME_CHARACTERS = 80  # so that the whole message fits the runtime's buffer


def explain_workspace(program: Program) -> str:
    """It names layers but no lines, so that moving the model's code changes no library."""
    function = program.largest_function
    tensors = sorted(_live_at_peak(function.arena), key=bytes_in_arena, reverse=True)[:_MOST_TENSORS]
    if not tensors:
        return "the model stores no tensor in it"
    dims = function.signature.dims
    shapes = [", ".join(describe_size(size, dims) for size in node.shape) for node in tensors]
    listed = "; ".join(
        f"{node.dtype.name}[{shape}] {_owner(node, program)} ({_readable(bytes_in_arena(node))})"
        for node, shape in zip(tensors, shapes, strict=True)
    )
    words = re.findall(r"\w+", " ".join(shapes))
    maxima = [f"'{dim.name}' (now {dim.max})" for dim in dims if dim.name in words]
    advice = f"lower the max of dim {' or '.join(maxima)} and build again" if maxima else "no dim changes their sizes"
    return f"its largest tensors are {listed}; {advice}"


def _live_at_peak(arena: Arena) -> list[Node]:
    changes = [0] * (max((last for _, last in arena.lifetimes.values()), default=0) + 2)
    for node, (first, last) in arena.lifetimes.items():
        changes[first] += bytes_in_arena(node)
        changes[last + 1] -= bytes_in_arena(node)
    totals = list(itertools.accumulate(changes))
    peak = totals.index(max(totals))
    return [node for node, (first, last) in arena.lifetimes.items() if first <= peak <= last]


def _owner(node: Node, program: Program) -> str:
    if isinstance(node.op, State):
        return f"of the state '{node.op.name.removeprefix('model.')[-_MOST_NAME_CHARACTERS:]}'"
    origin = program.optimised.graph.origins.get(node)
    if origin is None:
        writer = program.largest_function.schedule.kernels[program.largest_function.arena.lifetimes[node][0]]
        origin = next(iter(writer.origins), None)
    return "in the model" if origin is None else f"in {program.module.notes.layers[origin][-_MOST_NAME_CHARACTERS:]}"


def _readable(count: int) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} bytes"
