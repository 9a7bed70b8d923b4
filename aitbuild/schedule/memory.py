"""Places every intermediate tensor in one arena, reusing the space of those that are no longer needed."""

import itertools
from bisect import insort
from collections.abc import Sequence
from dataclasses import dataclass

from aitbuild.ir.graph import LEAVES, Carried, Node, Region
from aitbuild.ir.loops import regions_around
from aitbuild.schedule.tree import Schedule

ALIGNMENT = 256

Lifetime = tuple[int, int]  # the first and the last kernel during which a tensor holds its memory


@dataclass(frozen=True)
class Arena:
    offsets: dict[Node, int]
    size: int
    lifetimes: dict[Node, Lifetime]


def largest_bytes(node: Node) -> int:
    return -(-node.size.high * node.dtype.size // ALIGNMENT) * ALIGNMENT


def bytes_in_arena(node: Node) -> int:
    """A loop-carried value has two buffers."""
    return 2 * largest_bytes(node) if isinstance(node.op, Carried) else largest_bytes(node)


def plan_arena(schedule: Schedule, states: Sequence[Node] = ()) -> Arena:
    """Offsets hold for every size, so a call computes none. A kernel's results never overlap its operands.

    The states come first, one after another, so they have the same places in every function's arena.
    """
    lifetimes = _lifetimes(schedule)
    *starts, size = 0, *itertools.accumulate(map(largest_bytes, states))
    offsets = dict(zip(states, starts, strict=True))
    live = [(0, size, len(schedule.kernels))]  # start, end, last use
    for node in sorted(lifetimes, key=lambda node: (lifetimes[node][0], -bytes_in_arena(node))):
        (first, last), length = lifetimes[node], bytes_in_arena(node)
        live = [block for block in live if block[2] >= first]
        offsets[node] = start = _best_gap(live, length)
        insort(live, (start, start + length, last))
        size = max(size, start + length)
    return Arena(offsets, size, dict.fromkeys(states, (0, max(len(schedule.kernels) - 1, 0))) | lifetimes)


def _lifetimes(schedule: Schedule) -> dict[Node, Lifetime]:
    """A tensor that a loop uses lives through all of that loop, unless each step makes it anew."""
    spans: dict[Region, Lifetime] = {}
    for number, around in enumerate(schedule.nesting.values()):
        spans |= {region: (spans.get(region, (number,))[0], number) for region in around}
    lifetimes: dict[Node, Lifetime] = {}
    for number, (kernel, around) in enumerate(schedule.nesting.items()):
        for node in map(schedule.home, kernel.spec.written):
            if not isinstance(node.op, LEAVES) and node not in schedule.outputs:
                lifetimes.setdefault(node, (number, number))
        for node in map(schedule.home, (*kernel.spec.written, *kernel.spec.read)):
            if node in lifetimes:
                made_anew = regions_around(node)[:-1] if isinstance(node.op, Carried) else regions_around(node)
                start, end = next((spans[region] for region in around if region not in made_anew), (number, number))
                lifetimes[node] = min(lifetimes[node][0], start), max(lifetimes[node][1], end)
    return lifetimes


def _best_gap(live: list[tuple[int, int, int]], length: int) -> int:
    ends = [0, *(end for _, end, _ in live)]
    gaps = [(start - end, end) for end, (start, _, _) in zip(ends, live, strict=False) if start - end >= length]
    return min(gaps)[1] if gaps else ends[-1]
