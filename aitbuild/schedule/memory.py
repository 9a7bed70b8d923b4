"""Places every intermediate tensor in one arena, reusing the space of those that are no longer needed."""

import itertools
from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass

from aitbuild.ir.graph import LEAVES, Node
from aitbuild.schedule.kernels import Schedule
from aitbuild.schedule.specs import tensors_read, tensors_written

ALIGNMENT = 256


@dataclass(frozen=True)
class Arena:
    offsets: dict[Node, int]
    size: int
    lifetimes: dict[Node, tuple[int, int]]  # the first and the last kernel that use each


def largest_bytes(node: Node) -> int:
    return -(-node.size.high * node.dtype.size // ALIGNMENT) * ALIGNMENT


def plan_arena(schedule: Schedule, states: Sequence[Node] = ()) -> Arena:
    """Offsets hold for every size, so a call computes none. A kernel's results never overlap its operands.

    The states come first, one after another.
    """
    kernels = schedule.kernels
    written = [[schedule.home(node) for node in tensors_written(kernel.spec)] for kernel in kernels]
    first_use = {node: step for step, nodes in reversed(list(enumerate(written))) for node in nodes}
    loop_ends = {kernel.loop: step for step, kernel in enumerate(kernels) if kernel.loop}
    last_use: dict[Node, int] = {}
    for step, kernel in enumerate(kernels):
        for node in (*written[step], *map(schedule.home, tensors_read(kernel.spec))):
            outlives_a_step = kernel.loop and kernels[first_use.get(node, step)].loop != kernel.loop
            last_use[node] = loop_ends[kernel.loop] if kernel.loop and outlives_a_step else step

    *starts, size = 0, *itertools.accumulate(map(largest_bytes, states))
    offsets = dict(zip(states, starts, strict=True))
    live = [(0, size, len(kernels))]  # start, end, last use
    for step, nodes in enumerate(written):
        live = [block for block in live if block[2] >= step]
        fresh = (x for x in dict.fromkeys(nodes) if first_use[x] == step and not isinstance(x.op, LEAVES))
        for node in sorted((x for x in fresh if x not in schedule.outputs), key=largest_bytes, reverse=True):
            length = largest_bytes(node)
            offsets[node] = start = _best_gap(live, length)
            insort(live, (start, start + length, last_use[node]))
            size = max(size, start + length)
    whole_call = dict.fromkeys(states, (0, max(len(kernels) - 1, 0)))
    return Arena(offsets, size, {x: whole_call.get(x) or (first_use[x], last_use[x]) for x in offsets})


def _best_gap(live: list[tuple[int, int, int]], length: int) -> int:
    ends = [0, *(end for _, end, _ in live)]
    gaps = [(start - end, end) for end, (start, _, _) in zip(ends, live, strict=False) if start - end >= length]
    return min(gaps)[1] if gaps else ends[-1]
