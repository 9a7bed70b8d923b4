"""For `diagnose`: every operator's result becomes one more output, with what PyTorch gives for it."""

from collections.abc import Collection, Container, Sequence
from dataclasses import replace

import torch

from aitbuild.formats.dtypes import BY_NAME, MAX_RANK
from aitbuild.formats.origins import Watch
from aitbuild.frontend.reference.calls import Call
from aitbuild.frontend.reference.eager import Eager, widened
from aitbuild.frontend.reference.replay import Replay
from aitbuild.frontend.tensors import type_name
from aitbuild.frontend.trace.tracing import Trace, is_view, needed_for
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.ir.module import Module


def choose_watches(traces: Sequence[Trace], state: Container[str]) -> dict[torch.fx.Node, Watch]:
    """Those of a function's paths, one after another."""
    watches: dict[torch.fx.Node, Watch] = {}
    for trace in traces:
        start, own = len(watches), _watches_in(trace, state)
        watches |= {node: replace(x, sources=[start + number for number in x.sources]) for node, x in own.items()}
    return watches


def _watches_in(trace: Trace, state: Container[str]) -> dict[torch.fx.Node, Watch]:
    """In the order in which the model runs. A view has no values of its own, and a constant none worth seeing."""
    graph, results = trace.program.graph, trace.program.graph.output_node().all_input_nodes
    inputs = [node for node in graph.nodes if node.name in trace.program.graph_signature.user_inputs]
    inputs += [node for node, (name, _) in trace.tensors.items() if name in state]
    nearest: dict[torch.fx.Node, set[int]] = {
        node: set() for node in inputs
    }  # the watched operators that a value comes from
    watches: dict[torch.fx.Node, Watch] = {}
    for node in needed_for(graph, results):
        if not (sources := [nearest[arg] for arg in node.all_input_nodes if arg in nearest]):
            continue
        nearest[node], example = set().union(*sources), node.meta.get("val")
        is_part = isinstance(node.args[0], torch.fx.Node) and isinstance(node.args[0].meta.get("val"), tuple)
        if isinstance(example, torch.Tensor) and (is_part or not is_view(node)):
            if example.dim() <= MAX_RANK and type_name(example.dtype) in BY_NAME:
                watches[node] = Watch(
                    trace.origin_of(node.all_input_nodes[0] if is_part else node), sorted(nearest[node])
                )
                nearest[node] = {len(watches) - 1}
        elif not isinstance(example, torch.Tensor | tuple | list):
            del nearest[node]  # a size
    feeds_results = set().union(*(nearest.get(node, ()) for node in results))
    return {
        node: Watch(x.origin, x.sources, number in feeds_results) for number, (node, x) in enumerate(watches.items())
    }


def with_watched_values(
    calls: Sequence[Call],
    module: Module,
    traces: Sequence[Sequence[Trace]],
    watched: Sequence[Collection[torch.fx.Node]],
    eager: Eager,
) -> list[Call]:
    """The calls, with the watched operators' results after their own. Of a large case, only the first call stays."""
    extended = []
    for call in (call for call in calls if not (call.is_large and call.continues)):
        function = module.functions[call.function]
        trace = traces[call.function][function.path_number(function.atoms_for(x.shape for x in call.inputs))]
        replay = Replay(trace, eager, keeps_values=True)
        with running_user_code("running the traced model in PyTorch"):
            replay.results(call.inputs, call.continues)
            values = [widened(replay.env.get(node, _absent(node))).clone() for node in watched[call.function]]
            if trace.mutated:
                eager.next_call(trace.model, call.inputs)  # for the state that the next call finds
        extended.append(replace(call, results=replace(call.results, outputs=[*call.results.outputs, *values])))
    return extended


def _absent(node: torch.fx.Node) -> torch.Tensor:
    """What a library gives for an operator of another path."""
    return torch.zeros([0] * node.meta["val"].dim(), dtype=node.meta["val"].dtype)
