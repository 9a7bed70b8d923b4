"""The text form of a schedule, for people and for tests."""

from collections.abc import Iterable, Iterator

from aitbuild.ir.graph import Input, Node, Packed
from aitbuild.schedule.memory import Arena
from aitbuild.schedule.tree import Repeat, Schedule, Step


def to_text(schedule: Schedule, arena: Arena) -> str:
    def name_of(node: Node) -> str:
        home = schedule.home(node)
        if isinstance(home.op, Input):
            return f"input{home.op.position}"
        if isinstance(home.op, Packed):
            return f"constant{home.op.number}"
        if home in schedule.outputs:
            return f"output{schedule.outputs.index(home)}"
        slot = f"[{schedule.slots[node]}]" if node in schedule.slots else ""
        return f"@{arena.offsets.get(home, 0)}{slot}"

    def listed(nodes: Iterable[Node]) -> str:
        return ", ".join(dict.fromkeys(map(name_of, nodes)))

    def lines(steps: Iterable[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Repeat):
                is_conditional = step.region.is_conditional
                while_true = f" while {name_of(schedule.condition_of(step.region))}" if is_conditional else ""
                yield f"for {step.region} in range({step.region.steps}){while_true}:"
                yield from (f"  {line}" for line in lines(step.body))
            else:
                yield f"{listed(step.spec.written)} = {step.spec.words()[0]}({listed(step.spec.read)})"

    return "".join(f"{line}\n" for line in lines(schedule.steps))
