"""torch.export, with the dims that the manifest declares."""

import contextlib
import io
import logging
import operator
import sys
import traceback
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.export import Dim, ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from aitbuild.formats.origins import Origin
from aitbuild.frontend.lowering import is_lowered
from aitbuild.frontend.model.buffers import empty_buffers
from aitbuild.frontend.model.calling import FlatModel, Observed
from aitbuild.frontend.model.fast_path import without_fast_path
from aitbuild.frontend.tensors import to_torch
from aitbuild.frontend.trace.autocast import keeping_places, places_outside_autocast
from aitbuild.frontend.trace.decisions import Decisions, Places, placing_guards, recording_decisions
from aitbuild.frontend.trace.decompositions import decompositions
from aitbuild.frontend.trace.provenance import keeping_method_frames, origin_of
from aitbuild.frontend.trace.sizes import Sizes
from aitbuild.frontend.trace.substitutes import substituting
from aitbuild.frontend.user_errors import is_users, running_user_code
from aitbuild.ir.scalar import TRUE, Expr
from aitbuild.manifest.functions import DeclaredFunction
from aitbuild.support.errors import Error


@dataclass(frozen=True)
class Trace:
    model: FlatModel
    program: ExportedProgram
    structure: Any
    output_names: tuple[str, ...]
    float32_places: frozenset[str]  # the stack traces of the operators that the model keeps out of autocast
    decisions: Decisions
    guard_places: Places

    def sizes(self, within: Expr = TRUE) -> Sizes:
        return sizes_of(self.program, self.model.declared, within)

    @property
    def results(self) -> list[torch.fx.Node]:
        """The new values of what it changes, and then the outputs."""
        specs = self.program.graph_signature.output_specs
        returned = zip(self.program.graph.output_node().args[0], specs, strict=True)
        return [node for node, spec in returned if spec.kind != OutputKind.TOKEN]  # tokens only order side effects

    def origin_of(self, node: torch.fx.Node) -> Origin:
        return origin_of(node, self.model.declared.method)

    @cached_property
    def mutated(self) -> list[torch.fx.Node]:
        """The placeholders of the inputs and buffers that it changes. Their new values come before the results."""
        signature, placeholders = self.program.graph_signature, self.program.graph.find_nodes(op="placeholder")
        by_name = {spec.target or x.name: x for x, spec in zip(placeholders, signature.input_specs, strict=True)}
        changes = [x for x in signature.output_specs if x.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN)]
        for spec in changes:
            if spec.kind == OutputKind.PARAMETER_MUTATION:
                name = str(spec.target).removeprefix("model.")
                raise Error(f"the model changes the parameter {name}; only inputs and registered buffers may change")
        return [by_name[str(spec.target)] for spec in changes]

    @cached_property
    def tensors(self) -> dict[torch.fx.Node, tuple[str, torch.Tensor]]:
        return _stored_tensors(self.program)


@dataclass(frozen=True)
class Exported:
    """What torch.export gives, and what it does not record."""

    program: ExportedProgram
    observed: Observed
    decisions: Decisions


def trace(model: FlatModel, sizes: Mapping[str, int], hint: str = "") -> Trace:
    """At these sizes, which stay symbolic unless an axis is 1 or the model fixes them."""
    places: Places = {}
    with running_user_code("tracing the model", hint), placing_guards(places, model.conversions):
        exported = _export_until_nothing_is_learnt(model, sizes)
        program, observed = exported.program, exported.observed
        _refuse_impossible_state(program, observed.resized_buffers)
        float32_places = frozenset(places_outside_autocast(program.graph_module))
        # Decomposing traces everything a second time, so it is only done for a graph that needs it.
        if any(node.op == "call_function" and not _is_direct(node, model) for node in program.graph.nodes):
            _separate_unread_aliases(program)
            hiding = {node.target for node in program.graph.nodes if _hides_a_mutation(node)}
            with _tracing(model), keeping_places():
                program = program.run_decompositions(decompositions(hiding))
    names = observed.output_names
    return Trace(model, program, observed.structure, names, float32_places, exported.decisions, places)


def _export_until_nothing_is_learnt(model: FlatModel, sizes: Mapping[str, int]) -> Exported:
    """A trace shows where the model needs a Python number or a decision, and the next allows for that."""
    while True:
        known = len(model.conversions)
        try:
            with contextlib.redirect_stderr(io.StringIO()) as printed:  # torch prints the graph so far when it fails
                exported = export(model, sizes)
        except GuardOnDataDependentSymNode as error:
            frames = [x for x in traceback.walk_tb(error.__traceback__) if is_users(x[0].f_code.co_filename)]
            for frame, line in frames[-1:]:
                model.conversions.learn_from(frame, line)
            if len(model.conversions) == known and model.branches_on_data:
                raise
            model.branches_on_data |= len(model.conversions) == known
        else:
            if len(model.conversions) == known:
                sys.stderr.write(printed.getvalue())
                return exported


def dims_with_a_one(declared: DeclaredFunction, sizes: Mapping[str, int]) -> list[str]:
    """Those that give an input an axis of 1 or 0 at these sizes."""
    extents = (extent for spec in declared.inputs.values() for extent in spec.shape)
    return list(dict.fromkeys(x.dim for x in extents if x.dim is not None and x.size(sizes) <= 1))


def sizes_of(program: ExportedProgram, declared: DeclaredFunction, within: Expr = TRUE) -> Sizes:
    examples = [node.meta["val"] for node in inputs_of(program)]
    return Sizes(declared.dim_ranges(), declared.input_ports(), examples, within)


def export(model: FlatModel, sizes: Mapping[str, int]) -> Exported:
    declared, pinned = model.declared, dims_with_a_one(model.declared, sizes)
    varying = {dim.name for dim in declared.dim_ranges() if dim.min < dim.max and dim.name not in pinned}
    # AUTO never fails, so that every condition reaches `Conditions`, which can say what to change.
    dynamic = tuple(
        {axis: Dim.AUTO for axis, extent in enumerate(spec.shape) if extent.dim in varying} or None
        for spec in declared.inputs.values()
    )
    inputs = tuple(  # whose data is never read
        torch.empty([extent.size(sizes) for extent in spec.shape], dtype=to_torch(spec.dtype))
        for spec in declared.inputs.values()
    )
    observed: list[Observed] = []  # export undoes changes to the model's own attributes
    model.on_traced = lambda seen: observed.append(seen)
    empty = [(module, name) for module in model.modules() for name in empty_buffers(module)]
    try:
        with (
            _tracing(model),
            model.conversions.standing_in(),
            keeping_method_frames(model),
            recording_decisions() as decisions,
        ):
            program = torch.export.export(model, inputs, dynamic_shapes=(dynamic,) if varying else None, strict=False)
    finally:
        model.on_traced = None
        for module, name in empty:  # export leaves a fake tensor in one that the model fills
            module._buffers[name] = None
    if any(seen.structure != observed[-1].structure for seen in observed) and model.branches_on_data:
        raise Error("the model's results differ in structure, by the values in its tensors; make them alike")
    return Exported(program, observed[-1], decisions)


def inputs_of(program: ExportedProgram) -> list[torch.fx.Node]:
    placeholders = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [node for node, spec in placeholders if spec.kind == InputKind.USER_INPUT]


@contextlib.contextmanager
def _tracing(model: FlatModel) -> Iterator[None]:
    with torch.no_grad(), warnings.catch_warnings(), substituting(model.linked_operators), without_fast_path(model):
        warnings.simplefilter("ignore")
        logging.getLogger("torch.fx.experimental.symbolic_shapes").setLevel(logging.ERROR)
        yield


def shared_memory_error(changed: str, other: str) -> Error:
    changed, other = changed.removeprefix("model."), other.removeprefix("model.")
    return Error(f"the model changes {changed}, which shares its memory with {other}; clone one")


def _stored_tensors(program: ExportedProgram) -> dict[torch.fx.Node, tuple[str, torch.Tensor]]:
    """The name and the value of each placeholder that is a parameter, a buffer or a constant."""
    stored: dict[Any, Any] = {**program.state_dict, **program.constants}
    placeholders = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return {node: (str(spec.target), stored[spec.target]) for node, spec in placeholders if spec.target in stored}


def _refuse_impossible_state(program: ExportedProgram, resized: list[str]) -> None:
    read = {node: named for node, named in _stored_tensors(program).items() if node.users}
    for node, (name, tensor) in read.items():
        if name in resized:
            shown = name.removeprefix("model.")
            raise Error(f"the model changes the shape or type of {shown}; give it its largest size, and write into it")
        if _is_written(node) and (memory := tensor.untyped_storage().data_ptr()):
            for other, twin in read.values():
                if other != name and twin.untyped_storage().data_ptr() == memory:
                    raise shared_memory_error(name, other)


def _separate_unread_aliases(program: ExportedProgram) -> None:
    """Torch cannot decompose a program that changes a buffer which has a second name, even if it never reads that."""
    tensors = _stored_tensors(program)
    changed = {tensor.untyped_storage().data_ptr() for node, (_, tensor) in tensors.items() if _is_written(node)}
    for node, (name, tensor) in tensors.items() if changed else ():
        if not node.users and tensor.layout == torch.strided and tensor.untyped_storage().data_ptr() in changed:
            (program.state_dict if name in program.state_dict else program.constants)[name] = tensor.clone()
            node.meta["val"] = node.meta["val"].clone()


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


def _is_direct(node: torch.fx.Node, model: FlatModel) -> bool:
    if _hides_a_mutation(node):
        return False
    if not isinstance(node.target, torch._ops.OpOverload):
        return not isinstance(node.target, torch._ops.HigherOrderOperator)
    if node.target.name() in model.linked_operators:
        return True
    gives_tensors = isinstance(node.meta.get("val"), torch.Tensor | list | tuple)
    return not node.target._schema.is_mutable and (is_lowered(node.target) or not gives_tensors)
