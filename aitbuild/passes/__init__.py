"""Graph to graph: everything that happens between the frontend and the scheduler."""

from collections.abc import Callable
from dataclasses import dataclass

from aitbuild.ir.graph import Graph
from aitbuild.ir.text import to_text
from aitbuild.ir.verifier import verify
from aitbuild.manifest.target import Target
from aitbuild.passes.anchors import decompose_anchors
from aitbuild.passes.channels import keep_channels_last
from aitbuild.passes.constants import split_constants
from aitbuild.passes.layout import choose_layouts
from aitbuild.passes.means import correct_means
from aitbuild.passes.precision import Precision, apply_precision
from aitbuild.passes.rounding import round_what_is_copied, round_what_is_tested
from aitbuild.passes.scales import fold_scales
from aitbuild.passes.siblings import merge_sibling_matmuls
from aitbuild.passes.simplify import simplify
from aitbuild.passes.statistics import keep_statistics_per_channel
from aitbuild.passes.winograd import use_winograd


@dataclass(frozen=True)
class Optimised:
    graph: Graph  # what `run` computes
    recipe: Graph  # what the pack step computes: output N is the graph's Packed(N); first states follow
    history: dict[str, Graph]  # after each pass, for people to read

    @property
    def history_text(self) -> str:
        return "\n".join(f"# after: {name}\n{to_text(graph)}" for name, graph in self.history.items())


def optimise(graph: Graph, target: Target, precision: Precision) -> Optimised:
    passes: dict[str, Callable[[Graph], Graph]] = {
        "correct means": correct_means,  # before equal nodes merge, which hides whose deviations they are
        "round what is tested": lambda graph: round_what_is_tested(graph, precision.wide_origins),
        "simplify": simplify,
        "fold scales": fold_scales,
        "keep channels last": keep_channels_last,
        "keep statistics per channel": lambda graph: keep_statistics_per_channel(graph, target),
        "merge sibling matmuls": lambda graph: merge_sibling_matmuls(graph, precision),
        "use Winograd": lambda graph: use_winograd(graph, target, precision),
        "decompose anchors": lambda graph: decompose_anchors(graph, target, precision),
        "apply precision": lambda graph: apply_precision(graph, precision),
        "round what is copied": round_what_is_copied,
        "choose layouts": lambda graph: choose_layouts(graph, target),
    }
    history = {}
    for name, run in passes.items():
        graph = history[name] = run(graph)
        verify(graph, name)
    graph, recipe = split_constants(graph)
    return Optimised(graph, recipe, history | {"split constants": graph})
