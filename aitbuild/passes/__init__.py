"""Graph to graph: everything that happens between the frontend and the scheduler."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from aitbuild.ir.graph import Graph
from aitbuild.ir.text import to_text
from aitbuild.ir.verifier import verify
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.passes.anchors import legalise_anchors
from aitbuild.passes.channels import keep_channels_last
from aitbuild.passes.choices import choose_in_place
from aitbuild.passes.constants import split_constants
from aitbuild.passes.gates import fold_gates
from aitbuild.passes.layout import choose_layouts
from aitbuild.passes.means import correct_means
from aitbuild.passes.precision import Precision, apply_precision
from aitbuild.passes.rounding import round_what_is_copied, round_what_is_tested
from aitbuild.passes.scales import fold_scales
from aitbuild.passes.siblings import merge_sibling_matmuls
from aitbuild.passes.simplify import read_halves_directly, simplify
from aitbuild.passes.steps import keep_read_steps


@dataclass(frozen=True)
class Context:
    machine: Capabilities
    precision: Precision


Pass = Callable[[Graph, Context], Graph]

# A back end's own passes run between these two tables.
FIRST: dict[str, Pass] = {
    "correct means": lambda graph, _: correct_means(graph),  # before equal nodes merge, which hides whose they are
    "round what is tested": lambda graph, context: round_what_is_tested(graph, context.precision.wide_origins),
    "simplify": lambda graph, _: simplify(graph),
    "keep read steps": lambda graph, _: keep_read_steps(graph),
    "fold scales": lambda graph, _: fold_scales(graph),
    "keep channels last": lambda graph, _: keep_channels_last(graph),
    "merge sibling matmuls": lambda graph, context: merge_sibling_matmuls(graph, context.precision),
}
LAST: dict[str, Pass] = {
    "legalise anchors": lambda graph, context: legalise_anchors(graph, context.machine, context.precision),
    "apply precision": lambda graph, context: apply_precision(graph, context.precision),
    "round what is copied": lambda graph, _: round_what_is_copied(graph),
    "read halves directly": lambda graph, _: read_halves_directly(graph),
    "fold gates": lambda graph, context: fold_gates(graph, context.machine),
    "choose in place": lambda graph, context: choose_in_place(graph, context.machine),
    "choose layouts": lambda graph, context: choose_layouts(graph, context.machine),
}


@dataclass(frozen=True)
class Optimised:
    graph: Graph  # what the library's functions compute
    recipe: Graph  # what the pack step computes: output N is the graph's Packed(N); first states follow
    history: dict[str, Graph]  # after each pass, for people to read

    @property
    def history_text(self) -> str:
        return "\n".join(f"# after: {name}\n{to_text(graph)}" for name, graph in self.history.items())


def optimise(graph: Graph, context: Context, backends_passes: Mapping[str, Pass]) -> Optimised:
    history = {}
    for name, run in {**FIRST, **backends_passes, **LAST}.items():
        graph = history[name] = run(graph, context)
        verify(graph, name)
    graph, recipe = split_constants(graph, context.machine)
    return Optimised(graph, recipe, history | {"split constants": graph})
