"""A function's schedule: a tree of kernels and loops, without the work that nothing needs."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from aitbuild.formats.dtypes import DType
from aitbuild.ir import ops
from aitbuild.ir.graph import LEAVES, Carried, Graph, Node, Packed, Region, View, ancestors
from aitbuild.ir.index import ZERO, Index
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.group import Group
from aitbuild.kernels.common.resolver import Resolver
from aitbuild.schedule.fusion import fuse
from aitbuild.schedule.joining import Joiner
from aitbuild.schedule.kernel import Kernel


@dataclass(frozen=True, eq=False)
class Repeat:
    """The host runs the body once for each of the region's steps."""

    region: Region
    body: tuple["Kernel | Repeat", ...]


Step = Kernel | Repeat


@dataclass(frozen=True)
class Schedule:
    steps: tuple[Step, ...]
    outputs: tuple[Node, ...]
    aliases: Mapping[Node, Node]
    slots: Mapping[Node, Index]  # which of a carried value's two buffers a tensor lies in

    @cached_property
    def nesting(self) -> dict[Kernel, tuple[Region, ...]]:
        """Every kernel in order, with the loops around it from the outermost."""
        return dict(_walk(self.steps, ()))

    @cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        return tuple(self.nesting)

    def condition_of(self, region: Region) -> Node:
        """The carried value that says whether a conditional loop goes on."""
        return next(node for node in self.slots if node.op is Carried(region, 0))

    def home(self, node: Node) -> Node:
        """The tensor in whose memory a node lies."""
        return self.aliases.get(node, node)


def schedule(graph: Graph, recipe: Graph, output_types: Iterable[DType], machine: Capabilities) -> Schedule:
    # Each output is a copy of its own, since it may repeat, or be a view, an input or a weight.
    outputs = tuple(ops.copy(node, dtype) for node, dtype in zip(graph.results, output_types, strict=True))
    origins = {copy: graph.origins[copy.args[0]] for copy in outputs if copy.args[0] in graph.origins}
    origins.update(graph.origins)
    # The checks come first, so that a call fails with the model's own message and before its state changes.
    fused = fuse(Graph(graph.checks + outputs + graph.assignments, origins), machine)
    origins |= {added: origins[node] for added, node in fused.provenance.items() if node in origins}
    members = {node for group in fused.groups for node in group.results}
    in_place = (node for node, home in fused.aliases.items() if isinstance(home.op, (Carried, *LEAVES)))
    kept = {*outputs, *graph.checks, *fused.destinations, *in_place}
    stored = set(kept)
    kernels = []
    for group in reversed(fused.groups):
        if any(node in stored and node.size is not ZERO for node in group.results):
            spec = group.kind.specify(Resolver(group, stored, fused.destinations, fused.aliases), machine)
            stored.update(spec.read)
            numbers = {origins[node] for node in _computed(group, members) if node in origins}
            packed = (recipe.outputs[x.op.number] for x in spec.read if isinstance(x.op, Packed))
            numbers |= {recipe.origins[node] for node in ancestors(packed) if node in recipe.origins}  # merged layers
            kernels.append(Kernel(spec, tuple(sorted(numbers)), group.reason, group.region))
    kept |= {*fused.aliases, *fused.aliases.values(), *(target for target, _ in fused.destinations.values())}
    kernels = Joiner(kept, lambda node: fused.aliases.get(node, node), machine).joined(kernels[::-1])
    return Schedule(tuple(_nested(kernels, 0)), outputs, fused.aliases, fused.slots)


def _computed(group: Group, members: set[Node]) -> list[Node]:
    """The group's own nodes, and those that stayed expressions inside them."""
    inlined = ancestors((arg for node in group.results for arg in node.args), members)
    return [*group.results, *(node for node in inlined if not isinstance(node.op, (View, *LEAVES)))]


def _nested(kernels: Sequence[Kernel], depth: int) -> Iterator[Step]:
    for region, run in itertools.groupby(kernels, lambda x: x.region.chain[depth : depth + 1] if x.region else ()):
        if region:
            yield Repeat(region[0], tuple(_nested(list(run), depth + 1)))
        else:
            yield from run


def _walk(steps: Iterable[Step], around: tuple[Region, ...]) -> Iterator[tuple[Kernel, tuple[Region, ...]]]:
    for step in steps:
        if isinstance(step, Repeat):
            yield from _walk(step.body, (*around, step.region))
        else:
            yield step, around
