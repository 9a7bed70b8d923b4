"""torch.export, with the dims that the manifest declares."""

import operator
import warnings
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from aitbuild.errors import Error
from aitbuild.frontend import samples
from aitbuild.frontend.autocast import places_outside_autocast
from aitbuild.frontend.calling import FlatModel, Observed
from aitbuild.frontend.decompositions import decompositions
from aitbuild.frontend.fast_path import without_fast_path
from aitbuild.frontend.lowering import lowering_of
from aitbuild.frontend.substitutes import substituting
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.schema import Manifest


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    structure: Any
    output_names: tuple[str, ...]
    float32_places: frozenset[str]  # the stack traces of the operators that the model keeps out of autocast


def trace(model: FlatModel, manifest: Manifest) -> Trace:
    sizes = samples.tracing_sizes(manifest)
    varying = {dim.name for dim in manifest.dim_ranges() if dim.min < dim.max}
    # AUTO never fails, so that every condition reaches `require_conditions`, which can say what to change.
    dynamic = tuple(
        {axis: Dim.AUTO for axis, extent in enumerate(spec.shape) if extent.dim in varying} or None
        for spec in manifest.inputs.values()
    )
    observed: list[Observed] = []  # export undoes changes to the model's own attributes
    at = ", ".join(f"{name} = {sizes[name]}" for name in sizes if name in varying)
    hint = f"it was traced with {at}; if it needs other sizes, change min or multiple_of" * bool(at)
    with running_user_code("tracing the model", hint), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        inputs = tuple(samples.random_inputs(manifest, sizes))
        model.on_traced = lambda seen: observed.append(seen)
        with substituting(), without_fast_path(model):
            program = torch.export.export(model, inputs, dynamic_shapes=(dynamic,) if varying else None, strict=False)
            float32_places = frozenset(places_outside_autocast(program.graph_module))
            model.on_traced = None
            _refuse_impossible_state(program, observed[-1].resized_buffers)
            # Decomposing traces everything a second time, so it is only done for a graph that needs it.
            if any(node.op == "call_function" and not _is_direct(node) for node in program.graph.nodes):
                hiding = {node.target for node in program.graph.nodes if _hides_a_mutation(node)}
                program = program.run_decompositions(decompositions(hiding))
    return Trace(program, observed[-1].structure, observed[-1].output_names, float32_places)


def _refuse_impossible_state(program: ExportedProgram, resized: list[str]) -> None:
    stored: dict[Any, Any] = {**program.state_dict, **program.constants}
    placeholders = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    read = {node: str(spec.target) for node, spec in placeholders if node.users and spec.target in stored}
    for node, name in read.items():
        shown = name.removeprefix("model.")
        if name in resized:
            raise Error(f"the model changes the shape or type of {shown}; give it its largest size, and write into it")
        if _is_written(node) and (memory := stored[name].untyped_storage().data_ptr()):
            for other in read.values():
                if other != name and stored[other].untyped_storage().data_ptr() == memory:
                    twin = other.removeprefix("model.")
                    raise Error(f"the model changes {shown}, which shares its memory with {twin}; clone one")


def _is_written(node: torch.fx.Node) -> bool:
    users = [user for user in node.users if user.args and user.args[0] is node]
    return any(
        _is_written(user) if is_view(user) else getattr(getattr(user.target, "_schema", None), "is_mutable", False)
        for user in users
    )


def needed_for(graph: torch.fx.Graph, results: list[torch.fx.Node]) -> list[torch.fx.Node]:
    needed = set(results)
    for node in reversed(graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in graph.nodes if node in needed and node.op != "get_attr"]


def is_view(node: torch.fx.Node) -> bool:
    return node.target is operator.getitem or bool(getattr(node.target, "is_view", False))


def _hides_a_mutation(node: torch.fx.Node) -> bool:
    """In training, batch norm changes its running statistics, which its schema does not say."""
    return node.target is torch.ops.aten.batch_norm.default and bool(node.args[5]) and node.args[3] is not None


def _is_direct(node: torch.fx.Node) -> bool:
    if _hides_a_mutation(node):
        return False
    if not isinstance(node.target, torch._ops.OpOverload):
        return not isinstance(node.target, torch._ops.HigherOrderOperator)
    gives_tensors = isinstance(node.meta.get("val"), torch.Tensor | list | tuple)
    return not node.target._schema.is_mutable and (lowering_of(node.target) is not None or not gives_tensors)
