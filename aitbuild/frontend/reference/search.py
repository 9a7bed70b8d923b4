"""Where verification looks: the sizes that it can afford, and the range of each integer input."""

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from aitbuild.formats import dtypes
from aitbuild.frontend.samples import Ranges, Sizes, tracing_sizes
from aitbuild.ir.graph import Concat, Gather, Input, Map, Node, Scatter, View
from aitbuild.ir.interpreter import evaluate_at_sizes
from aitbuild.ir.module import Function, Module
from aitbuild.ir.sensitivity import meets_edges
from aitbuild.ir.work import Work, work_of
from aitbuild.manifest.functions import DeclaredFunction, typical_sizes


@dataclass(frozen=True)
class Budget:
    """For the cases beyond the small ones. It counts work, not time, so that every machine records the same."""

    operations: float
    largest_tensor: float
    recorded_bytes: float

    def allows(self, work: Work, share: float = 1) -> bool:
        fits_in_memory = work.largest_tensor <= self.largest_tensor
        is_quick = work.operations <= self.operations * share and work.recorded_bytes <= self.recorded_bytes * share
        return fits_in_memory and is_quick

    def after(self, work: Work) -> "Budget":
        left = self.operations - work.operations, self.recorded_bytes - work.recorded_bytes
        return Budget(left[0], self.largest_tensor, left[1])


DEFAULT = Budget(operations=1.2e11, largest_tensor=2**26, recorded_bytes=2**27)
FULL = Budget(operations=2e13, largest_tensor=2**28, recorded_bytes=2**30)
_INTERPRETED = 20  # what a model with edges costs beyond that, since the interpreter runs each case too


def budgets_for(module: Module, usual: Budget) -> list[Budget]:
    """Each function's."""
    are_moved = meets_edges([function.joined_graph for function in module.functions], module.graph)
    return [replace(usual, operations=usual.operations / _INTERPRETED) if is_moved else usual for is_moved in are_moved]


def small_sizes(declared: DeclaredFunction, doubtful: Sequence[Sizes] = ()) -> list[Sizes]:
    """Every dim at its minimum or at a small odd size, alone and together; and the sizes that tracing left in doubt."""
    least, odd = {dim.name: dim.min for dim in declared.dim_ranges()}, tracing_sizes(declared)
    one_odd = (least | {name: size} for name, size in odd.items())
    one_least = (odd | {name: size} for name, size in least.items())
    empty = [dim for dim in declared.dim_ranges() if dim.min == 0 < dim.max]
    full = least | {dim.name: dim.multiple_of for dim in empty}  # the least at which there is something to compare
    one_full = (odd | {dim.name: dim.multiple_of} for dim in empty)
    return distinct([least, full, *one_odd, *one_least, *one_full, *(full | doubt for doubt in doubtful), odd])


def larger_sizes(declared: DeclaredFunction, function: Function, budget: Budget) -> list[Sizes]:
    """The first typical sizes, all maxima together, and then each other kind of case, as far as the budget goes."""
    odd, most = tracing_sizes(declared), {dim.name: dim.max for dim in declared.dim_ranges()}
    first, *typical = typical_sizes(declared.dims, odd)
    least = {dim.name: dim.min for dim in declared.dim_ranges()}
    chosen = small_sizes(declared)
    known = len(chosen)

    def add(sizes: Sizes | None) -> bool:
        nonlocal budget
        if sizes is None or not is_supported(function, sizes) or not budget.allows(work := _work(function, sizes)):
            return False
        if sizes not in chosen:
            chosen.append(sizes)
            budget = budget.after(work)
        return True

    add(first)
    if not add(most):
        add(largest_towards(function, odd, most, budget, share=0.4))
    for number, name in enumerate(most):
        add(largest_towards(function, least, least | {name: most[name]}, budget, share=1 / (len(most) - number)))
    for sizes in (*typical, _between(function, odd, most, 0.6)):
        add(sizes)
    return chosen[known:]


def named_sizes(declared: DeclaredFunction) -> list[Sizes]:
    """The typical sizes, and one dim at a time at its maximum, whatever they cost."""
    least = {dim.name: dim.min for dim in declared.dim_ranges()}
    alone = (least | {dim.name: dim.max} for dim in declared.dim_ranges())
    return distinct([*typical_sizes(declared.dims, tracing_sizes(declared)), *alone])


def largest_towards(function: Function, start: Sizes, end: Sizes, budget: Budget, share: float) -> Sizes | None:
    """The furthest sizes on the way from `start` to `end` that cost at most a share of the budget."""
    shrinking = [_between(function, start, end, 1 - step / 64) for step in range(65)]
    first = bisect.bisect_left(shrinking, True, key=lambda sizes: budget.allows(_work(function, sizes), share))
    return shrinking[first] if first < len(shrinking) else None


def is_supported(function: Function, sizes: Sizes) -> bool:
    return all(evaluate_at_sizes(condition.holds, function.atoms_at(sizes)) for condition in function.conditions)


def index_ranges(function: Function, sizes: Sizes) -> Ranges:
    """An integer input that indexes tables covers the shortest of them. Other bytes take any value."""
    ports, dims = function.signature.inputs, function.atoms_at(sizes)
    rows: dict[str, int] = {}
    sources: dict[Node, set[int]] = {}  # the inputs that a node's elements are computed from
    for node in function.graph_at(dims).nodes:
        if isinstance(node.op, Gather | Scatter):
            table, indices = node.args[0], node.args[1 if isinstance(node.op, Gather) else 2 :]
            extents = (size for size, axis in zip(table.shape, node.op.axes, strict=True) if axis is None)
            for extent, index in zip(extents, indices, strict=True):
                for name in (ports[position].name for position in sources.get(index, ())):
                    rows[name] = min(rows.get(name, extent.high), extent.evaluate(dims))
        if node.dtype.kind == "int" and isinstance(node.op, Input):
            sources[node] = {node.op.position}
        elif node.dtype.kind == "int" and isinstance(node.op, View | Map | Concat | Gather):
            passed_on = node.args[:1] if isinstance(node.op, Gather) else node.args
            sources[node] = set().union(*(sources.get(arg, ()) for arg in passed_on))
    limits = {port.name: dtypes.BY_NAME[port.dtype].limits[1] for port in ports if port.name in rows}
    images = {port.name: (0, 255) for port in ports if port.dtype == "uint8"}
    return images | {name: (0, min(max(count - 1, 0), limits[name])) for name, count in rows.items()}


def _between(function: Function, start: Sizes, end: Sizes, fraction: float) -> Sizes:
    """In equal ratios, so that all dims grow together."""
    sizes = {}
    for dim in function.signature.dims:
        first, last = (max(ends[dim.name], 1) for ends in (start, end))
        size = round(first * (last / first) ** fraction / dim.multiple_of)
        sizes[dim.name] = min(max(size * dim.multiple_of, dim.min), dim.max)
    return sizes


def _work(function: Function, sizes: Sizes) -> Work:
    dims = function.atoms_at(sizes)
    return work_of(function.graph_at(dims), dims)


def distinct(cases: Iterable[Sizes]) -> list[Sizes]:
    return list({tuple(sorted(sizes.items())): sizes for sizes in cases}.values())
