"""Orders the fused groups into kernels, leaving out what nothing needs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from aitbuild.formats.dtypes import DType
from aitbuild.ir import ops
from aitbuild.ir.graph import LEAVES, Graph, Node, Packed, View, ancestors
from aitbuild.ir.index import ZERO
from aitbuild.manifest.target import Target
from aitbuild.schedule.fusion import fuse
from aitbuild.schedule.groups import Group, Loop
from aitbuild.schedule.specifying import specify
from aitbuild.schedule.specs import Spec, tensors_read


@dataclass(frozen=True)
class Kernel:
    spec: Spec
    origins: tuple[int, ...]  # of the nodes fused into it
    loop: Loop | None
    reason: str  # why it is no part of an earlier kernel


@dataclass(frozen=True)
class Schedule:
    kernels: tuple[Kernel, ...]
    outputs: tuple[Node, ...]
    aliases: Mapping[Node, Node]

    def home(self, node: Node) -> Node:
        """The tensor in whose memory a node lies."""
        return self.aliases.get(node, node)


def schedule(graph: Graph, recipe: Graph, output_types: Iterable[DType], target: Target) -> Schedule:
    # Each output is a copy of its own, since it may repeat, or be a view, an input or a weight.
    outputs = tuple(ops.copy(node, dtype) for node, dtype in zip(graph.results, output_types, strict=True))
    origins = {copy: graph.origins[copy.args[0]] for copy in outputs if copy.args[0] in graph.origins} | {
        **graph.origins
    }
    # The checks come first, so that a call fails with the model's own message and before its state changes.
    fused = fuse(Graph(graph.checks + outputs + graph.assignments, origins), target)
    origins |= {added: origins[node] for added, node in fused.forebears.items() if node in origins}
    members = {node for group in fused.groups for node in group.results}
    in_place = (node for node, home in fused.aliases.items() if isinstance(home.op, LEAVES))
    stored = {*outputs, *graph.checks, *fused.destinations, *in_place}
    kernels = []
    for group in reversed(fused.groups):
        if any(node in stored and node.size is not ZERO for node in group.results):
            spec = specify(group, fused, stored, target)
            stored.update(tensors_read(spec))
            numbers = {origins[node] for node in _computed(group, members) if node in origins}
            packed = (recipe.outputs[x.op.number] for x in tensors_read(spec) if isinstance(x.op, Packed))
            numbers |= {recipe.origins[node] for node in ancestors(packed) if node in recipe.origins}  # merged layers
            kernels.append(Kernel(spec, tuple(sorted(numbers)), group.loop, group.reason))
    return Schedule(tuple(reversed(kernels)), outputs, fused.aliases)


def _computed(group: Group, members: set[Node]) -> list[Node]:
    """The group's own nodes, and those that stayed expressions inside them."""
    inlined = ancestors((arg for node in group.results for arg in node.args), members)
    return [*group.results, *(node for node in inlined if not isinstance(node.op, (View, *LEAVES)))]
