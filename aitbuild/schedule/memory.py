"""Places every intermediate tensor in one arena, reusing the space of those that are no longer needed."""

from bisect import insort
from dataclasses import dataclass

from aitbuild.ir.graph import Node
from aitbuild.schedule.kernels import Schedule
from aitbuild.schedule.specs import all_stores, tensors_read

ALIGNMENT = 256


@dataclass(frozen=True)
class Arena:
    offsets: dict[Node, int]
    size: int


def largest_bytes(node: Node) -> int:
    return -(-node.size.high * node.dtype.size // ALIGNMENT) * ALIGNMENT


def plan_arena(schedule: Schedule) -> Arena:
    """Offsets hold for every size, so a call computes none. A kernel's results never overlap its operands."""
    last_use = {node: step for step, kernel in enumerate(schedule.kernels) for node in tensors_read(kernel.spec)}
    offsets: dict[Node, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end, last use
    size = 0
    for step, kernel in enumerate(schedule.kernels):
        live = [block for block in live if block[2] >= step]
        results = [store.target for store in all_stores(kernel.spec) if store.target not in schedule.outputs]
        for node in sorted(results, key=largest_bytes, reverse=True):
            length = largest_bytes(node)
            offsets[node] = start = _best_gap(live, length)
            insort(live, (start, start + length, last_use[node]))
            size = max(size, start + length)
    return Arena(offsets, size)


def _best_gap(live: list[tuple[int, int, int]], length: int) -> int:
    ends = [0, *(end for _, end, _ in live)]
    gaps = [(start - end, end) for end, (start, _, _) in zip(ends, live, strict=False) if start - end >= length]
    return min(gaps)[1] if gaps else ends[-1]
