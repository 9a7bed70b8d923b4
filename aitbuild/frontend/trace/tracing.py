"""torch.export, with the dims that the manifest declares."""

import contextlib
import operator
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind

from aitbuild.frontend import samples
from aitbuild.frontend.lowering import lowering_of
from aitbuild.frontend.model.calling import FlatModel, Observed
from aitbuild.frontend.model.fast_path import without_fast_path
from aitbuild.frontend.trace.autocast import keeping_places, places_outside_autocast
from aitbuild.frontend.trace.decisions import Decisions, recording_decisions
from aitbuild.frontend.trace.decompositions import decompositions
from aitbuild.frontend.trace.substitutes import substituting
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.manifest.schema import Manifest
from aitbuild.support.errors import Error


@dataclass(frozen=True)
class Trace:
    program: ExportedProgram
    structure: Any
    output_names: tuple[str, ...]
    float32_places: frozenset[str]  # the stack traces of the operators that the model keeps out of autocast
    decisions: Decisions


@dataclass(frozen=True)
class Exported:
    """What torch.export gives, and what it does not record."""

    program: ExportedProgram
    observed: Observed
    decisions: Decisions


def trace(model: FlatModel, manifest: Manifest) -> Trace:
    sizes = samples.tracing_sizes(manifest)
    at = ", ".join(f"{dim.name} = {sizes[dim.name]}" for dim in manifest.dim_ranges() if dim.min < dim.max)
    hint = f"it was traced with {at}; if it needs other sizes, change min or multiple_of" if at else ""
    with running_user_code("tracing the model", hint):
        exported = export(model, manifest, pinned={})
        program, observed = exported.program, exported.observed
        _refuse_impossible_state(program, observed.resized_buffers)
        float32_places = frozenset(places_outside_autocast(program.graph_module))
        # Decomposing traces everything a second time, so it is only done for a graph that needs it.
        if any(node.op == "call_function" and not _is_direct(node) for node in program.graph.nodes):
            hiding = {node.target for node in program.graph.nodes if _hides_a_mutation(node)}
            with _tracing(model), keeping_places():
                program = program.run_decompositions(decompositions(hiding))
    return Trace(program, observed.structure, observed.output_names, float32_places, exported.decisions)


def export(model: FlatModel, manifest: Manifest, pinned: Mapping[str, int]) -> Exported:
    """The dims in `pinned` have those sizes alone."""
    varying = {dim.name for dim in manifest.dim_ranges() if dim.min < dim.max and dim.name not in pinned}
    # AUTO never fails, so that every condition reaches `Conditions`, which can say what to change.
    dynamic = tuple(
        {axis: Dim.AUTO for axis, extent in enumerate(spec.shape) if extent.dim in varying} or None
        for spec in manifest.inputs.values()
    )
    inputs = tuple(samples.random_inputs(manifest, {**samples.tracing_sizes(manifest), **pinned}))
    observed: list[Observed] = []  # export undoes changes to the model's own attributes
    model.on_traced = lambda seen: observed.append(seen)
    try:
        with _tracing(model), recording_decisions() as decisions:
            program = torch.export.export(model, inputs, dynamic_shapes=(dynamic,) if varying else None, strict=False)
    finally:
        model.on_traced = None
    return Exported(program, observed[-1], decisions)


def inputs_of(program: ExportedProgram) -> list[torch.fx.Node]:
    placeholders = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [node for node, spec in placeholders if spec.kind == InputKind.USER_INPUT]


@contextlib.contextmanager
def _tracing(model: FlatModel) -> Iterator[None]:
    with torch.no_grad(), warnings.catch_warnings(), substituting(), without_fast_path(model):
        warnings.simplefilter("ignore")
        yield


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
