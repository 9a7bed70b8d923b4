"""Joins whole kernels, where their kinds can: matmuls of one operand with each other, and then with its norm."""

from collections import Counter
from collections.abc import Callable, Container, Iterable

from aitbuild.ir.graph import Check, Node
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.spec import Spec
from aitbuild.schedule.kernel import Kernel

_FURTHEST = 8  # kernels that one may move past


class Joiner:
    """`kept` has the tensors that must be in memory whether or not a kernel reads them."""

    def __init__(self, kept: Container[Node], home: Callable[[Node], Node], machine: Capabilities) -> None:
        self._kept, self._home, self._machine = kept, home, machine
        self._readers: Counter[Node] = Counter()

    def joined(self, kernels: list[Kernel]) -> list[Kernel]:
        for join in (self._join_sibling, self._join_prologue):
            self._readers = Counter(node for kernel in kernels for node in {*kernel.spec.read})
            done: list[Kernel] = []
            for kernel in kernels:
                if not kernel.spec.has_pairs or not join(done, kernel):
                    done.append(kernel)
            kernels = done
        return kernels

    def _join_sibling(self, done: list[Kernel], later: Kernel) -> bool:
        """The later kernel's work moves up."""
        for number in self._nearby(done, later):
            earlier = done[number]
            changes_its_operands = self._homes(later.spec.written) & self._touched(earlier)
            private = self._private(earlier, later)
            if not changes_its_operands and (spec := earlier.spec.with_sibling(later.spec, private)):
                done[number] = _merged(spec, earlier, later)
                return True
            if not self._are_independent(earlier, later):
                break
        return False

    def _join_prologue(self, done: list[Kernel], later: Kernel) -> bool:
        """The earlier kernel's work moves down. Every block repeats it, so nothing may change what it reads."""
        for number in self._nearby(done, later):
            earlier = done[number]
            is_repeatable = not self._homes(earlier.spec.written + later.spec.written) & self._homes(earlier.spec.read)
            can_move = all(self._are_independent(earlier, other) for other in done[number + 1 :])
            if not is_repeatable or not can_move or _has_check(earlier):
                continue
            if spec := later.spec.with_prologue(earlier.spec, self._private(earlier, later), self._machine):
                done[number:] = [*done[number + 1 :], _merged(spec, earlier, later)]
                return True
        return False

    def _nearby(self, done: list[Kernel], later: Kernel) -> Iterable[int]:
        for number in reversed(range(len(done))[-_FURTHEST:]):
            if done[number].region is not later.region:
                return
            yield number

    def _private(self, earlier: Kernel, later: Kernel) -> set[Node]:
        passed_on = {*earlier.spec.written} & {*later.spec.read}
        return {node for node in passed_on if self._readers[node] == 1 and node not in self._kept}

    def _are_independent(self, first: Kernel, second: Kernel) -> bool:
        pairs = ((first, second), (second, first))
        return not any(_has_check(x) or self._homes(x.spec.written) & self._touched(other) for x, other in pairs)

    def _touched(self, kernel: Kernel) -> set[Node]:
        return self._homes(kernel.spec.read + kernel.spec.written)

    def _homes(self, nodes: Iterable[Node]) -> set[Node]:
        return set(map(self._home, nodes))


def _has_check(kernel: Kernel) -> bool:
    return any(isinstance(node.op, Check) for node in kernel.spec.written)


def _merged(spec: Spec, earlier: Kernel, later: Kernel) -> Kernel:
    return Kernel(spec, tuple(sorted({*earlier.origins, *later.origins})), later.reason, later.region)
