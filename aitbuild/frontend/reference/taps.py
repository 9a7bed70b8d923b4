"""For `diagnose`: every operator's result becomes one more output, with what PyTorch gives for it."""

import torch

from aitbuild.formats.dtypes import BY_NAME, MAX_RANK
from aitbuild.formats.origins import Tap
from aitbuild.frontend.reference.eager import Eager, widened
from aitbuild.frontend.reference.replay import Replay
from aitbuild.frontend.tensors import type_name
from aitbuild.frontend.trace.provenance import origin_of
from aitbuild.frontend.trace.tracing import Trace, is_view, needed_for
from aitbuild.frontend.user_errors import running_user_code


def choose_taps(trace: Trace) -> dict[torch.fx.Node, Tap]:
    """In the order in which the model runs. A view has no values of its own, and a constant none worth seeing."""
    graph, results = trace.program.graph, trace.program.graph.output_node().all_input_nodes
    inputs = [node for node in graph.nodes if node.name in trace.program.graph_signature.user_inputs]
    nearest: dict[torch.fx.Node, set[int]] = {node: set() for node in inputs}  # the taps that a value comes from
    taps: dict[torch.fx.Node, Tap] = {}
    for node in needed_for(graph, results):
        if not (sources := [nearest[arg] for arg in node.all_input_nodes if arg in nearest]):
            continue
        nearest[node], example = set().union(*sources), node.meta.get("val")
        is_part = isinstance(node.args[0], torch.fx.Node) and isinstance(node.args[0].meta.get("val"), tuple)
        if isinstance(example, torch.Tensor) and (is_part or not is_view(node)):
            if example.dim() <= MAX_RANK and type_name(example.dtype) in BY_NAME:
                taps[node] = Tap(origin_of(node.all_input_nodes[0] if is_part else node), sorted(nearest[node]))
                nearest[node] = {len(taps) - 1}
        elif not isinstance(example, torch.Tensor | tuple | list):
            del nearest[node]  # a size
    feeds_results = set().union(*(nearest.get(node, ()) for node in results))
    return {node: Tap(x.origin, x.sources, number in feeds_results) for number, (node, x) in enumerate(taps.items())}


def with_taps(
    recorded: dict[str, torch.Tensor], trace: Trace, taps: list[torch.fx.Node], eager: Eager
) -> dict[str, torch.Tensor]:
    """The recorded results of each first call, with the taps' after them."""
    cases = dict.fromkeys(name.partition("/")[0] for name in recorded)
    first_calls = [case for case in cases if f"{case}/continues" not in recorded]
    extended = {name: tensor for name, tensor in recorded.items() if name.partition("/")[0] in first_calls}
    for case in first_calls:
        replay = Replay(trace, eager, keeps_values=True)
        with running_user_code("running the traced model in PyTorch"):
            replay.results([tensor for name, tensor in recorded.items() if name.startswith(f"{case}/input/")])
        for number, node in enumerate(taps, len(trace.output_names)):
            extended[f"{case}/output/{number}"] = widened(replay.env[node])
    return extended
