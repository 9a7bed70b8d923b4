"""Checks that a schedule and its arena are sound. It runs for every function of every build."""

from collections.abc import Iterable, Iterator

from aitbuild.ir.graph import LEAVES, Concat, Graph, Node, Packed, Stacked, State, ancestors
from aitbuild.ir.index import ZERO
from aitbuild.ir.verifier import verify_nodes
from aitbuild.schedule.kernel import Kernel
from aitbuild.schedule.memory import ALIGNMENT, Arena, bytes_in_arena
from aitbuild.schedule.tree import Repeat, Schedule, Step


class MalformedScheduleError(Exception):
    """A fault in aitbuild, never in the user's model."""


def verify(schedule: Schedule, arena: Arena, graph: Graph) -> None:
    """`graph` is the one that was scheduled. The nodes that the scheduler added to it must keep the IR's rules."""
    verify_nodes(ancestors((x for kernel in schedule.kernels for x in kernel.spec.written), {*graph.nodes}), "fusion")
    problems = [*_broken_order(schedule), *_bad_places(schedule, arena), *_lost_tensors(schedule, arena)]
    if problems:
        raise MalformedScheduleError(problems[0])


def _broken_order(schedule: Schedule) -> Iterator[str]:
    written: set[Node] = set()
    read: set[Node] = set()
    for number, (kernel, around) in enumerate(schedule.nesting.items()):
        for node in kernel.spec.read:
            if node.region is not None and node.region not in around:
                yield f"kernel {number} reads {node} outside its loop"
            if not isinstance(node.op, LEAVES) and node.size is not ZERO and schedule.home(node) not in written:
                yield f"kernel {number} reads {node} before any kernel has written it"
        for node in kernel.spec.written:
            if isinstance(node.op, Concat) and node in read:
                yield f"kernel {number} writes a part of {node}, which has been read already"
        read.update(kernel.spec.read)
        for node in map(schedule.home, kernel.spec.written):
            if isinstance(node.op, Packed):
                yield f"kernel {number} writes to the constant {node}"
            written.add(node)
    for node in schedule.outputs:
        if node not in written and node.size is not ZERO:
            yield f"no kernel writes the output {node}"


def _bad_places(schedule: Schedule, arena: Arena) -> Iterator[str]:
    for node, offset in arena.offsets.items():
        if offset % ALIGNMENT or not 0 <= offset <= arena.size - bytes_in_arena(node):
            yield f"{node} is misaligned, or lies outside the arena"
    for node in (schedule.home(x) for kernel in schedule.kernels for x in kernel.spec.written):
        if node not in arena.offsets and node not in schedule.outputs and not isinstance(node.op, LEAVES):
            yield f"{node} has no place"


def _lost_tensors(schedule: Schedule, arena: Arena) -> Iterator[str]:
    """Plays the schedule, with two steps of each loop, and notes whose memory each write takes."""
    spans = {node: (offset, offset + bytes_in_arena(node)) for node, offset in arena.offsets.items()}
    intact = {node for node in spans if isinstance(node.op, State)}
    lost: dict[Node, Node] = {}  # each with the tensor that took its memory
    first_writers = {node: kernel for kernel in reversed(schedule.kernels) for node in kernel.spec.written}
    for kernel, is_later_step in _played(schedule.steps, is_later_step=False):
        written = [node for node in map(schedule.home, kernel.spec.written) if node in spans]
        for node in written:
            is_updated = isinstance(node.op, State) or (isinstance(node.op, Stacked) and is_later_step)
            is_later_part = isinstance(node.op, Concat) and kernel is not first_writers[node]
            if not is_updated and not is_later_part:
                lost.pop(node, None)
            start, end = spans[node]
            overlapping = {x for x in intact - {node} if max(start, spans[x][0]) < min(end, spans[x][1])}
            lost |= dict.fromkeys(overlapping, node)
            intact = (intact - overlapping) | {node}
        for node in (*map(schedule.home, kernel.spec.read), *written):
            if node in lost:
                yield f"{node} is still needed when {lost[node]} overwrites it"
    yield from (f"{taker} overwrites the state {node}" for node, taker in lost.items() if isinstance(node.op, State))


def _played(steps: Iterable[Step], is_later_step: bool) -> Iterator[tuple[Kernel, bool]]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from _played(step.body, is_later_step=False)
            yield from _played(step.body, is_later_step=True)
        else:
            yield step, is_later_step
