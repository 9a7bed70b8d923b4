"""An exported program to the IR, one ATen call at a time."""

import functools
import operator
import re
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from aitbuild.formats.dtypes import BOOL, INT64
from aitbuild.formats.origins import Origin
from aitbuild.frontend.lowering import complex_numbers, name_of
from aitbuild.frontend.lowering.call import Call
from aitbuild.frontend.lowering.complex_numbers import Complex, each_node
from aitbuild.frontend.lowering.numbers import NUMBER_TYPES, lower_number
from aitbuild.frontend.tensors import DATA_DEPENDENT, UnsupportedError, from_torch, is_large, tensors_in
from aitbuild.frontend.trace import control_flow, forking, operators
from aitbuild.frontend.trace.assertions import assertions_in, message_of, with_place
from aitbuild.frontend.trace.control_flow import Scope
from aitbuild.frontend.trace.data_sizes import DataSizes
from aitbuild.frontend.trace.equal_sizes import EqualSizes
from aitbuild.frontend.trace.folding import Folder
from aitbuild.frontend.trace.leaves import Leaves
from aitbuild.frontend.trace.refusals import reason_against, report
from aitbuild.frontend.trace.sizes import Sizes
from aitbuild.frontend.trace.tracing import Trace, inputs_of, is_view, needed_for
from aitbuild.ir import ops, views
from aitbuild.ir.counted import counts_in
from aitbuild.ir.graph import Graph, Input, Loop, Map, Node, State, Weight, ancestors
from aitbuild.ir.index import ONE, ZERO, Index, product
from aitbuild.ir.module import Function, Module, Notes
from aitbuild.ir.scalar import TRUE
from aitbuild.manifest.schema import Manifest
from aitbuild.support.errors import Error

_ITEMS = ("item", "_local_scalar_dense")


@dataclass
class Shared:
    """What all of a model's functions add to as they are imported."""

    leaves: Leaves
    origins: list[Origin] = field(default_factory=list)
    float32_origins: list[int] = field(default_factory=list)  # which the model keeps out of autocast
    origin_numbers: dict[Node, int] = field(default_factory=dict)

    def module(self, functions: Sequence[Function]) -> tuple[Module, dict[str, torch.Tensor]]:
        """Also gives the weights that it needs, with the first value of each state that does not start at zero."""
        leaves = [
            x.op for function in functions for x in function.joined_graph.nodes if isinstance(x.op, Weight | State)
        ]
        weights = {
            op.name: self.leaves.tensors[op.name] for op in leaves if isinstance(op, Weight) or not op.starts_at_zero
        }
        large = [name for name, tensor in weights.items() if is_large(tensor)]
        return Module(tuple(functions), Notes([x.layer for x in self.origins], self.float32_origins, large)), weights


def import_trace(
    trace: Trace, sizes: Sizes, manifest: Manifest, shared: Shared, watched: Sequence[torch.fx.Node] = ()
) -> Graph:
    """`watched` become further results; empty ones, if they are another trace's."""
    mutated, results = trace.mutated, trace.results
    outputs = [*results[len(mutated) :][: len(trace.output_names)], *watched]
    return _Importer(trace, sizes, manifest, shared).run(outputs, dict(zip(mutated, results, strict=False)))


class _Importer:
    def __init__(self, trace: Trace, sizes: Sizes, manifest: Manifest, shared: Shared) -> None:
        self._trace, self._sizes, self._manifest, self._shared = trace, sizes, manifest, shared
        self._data, self._folder = DataSizes(sizes), Folder(trace, shared.leaves)
        self._equal, self._inputs = EqualSizes(sizes), inputs_of(trace.program)
        self._values: dict[torch.fx.Node, Any] = {}
        self._refused: dict[str, list[Origin]] = defaultdict(list)
        self._memo: dict[object, Any] = {}

    def run(self, results: list[Any], changes: dict[torch.fx.Node, Any]) -> Graph:
        graph, scope = self._trace.program.graph, Scope()
        self._lower(graph, [*results, *changes, *changes.values()], scope)
        for node in (node for node in results if node.graph is not graph):
            example = node.meta["val"]
            self._values[node] = Call((), from_torch(example.dtype)).full((ZERO,) * example.dim(), 0)
        for node in (*results, *changes.values()):
            if isinstance(self._values[node], Complex):
                self._refused[f"a result: {complex_numbers.REFUSAL}"].append(self._trace.origin_of(node))
        if self._refused:
            raise Error(report(self._refused))
        numbers, checks = self._shared.origin_numbers, []
        for condition, message in scope.checks:
            checks.append(ops.check(condition, message))
            known = numbers[condition if condition in numbers else condition.args[0]]
            numbers.update(dict.fromkeys(ancestors(checks[-1:], numbers), known))
        assignments = (self._assignment(self._values[old], self._values[new]) for old, new in changes.items())
        return Graph((*(self._values[result] for result in results), *checks, *assignments), numbers)

    def _lower(self, graph: torch.fx.Graph, results: list[Any], scope: Scope) -> None:
        """All that the results and the graph's assertions need."""
        shared, assertions = self._shared, assertions_in(graph, self._sizes)
        for node in needed_for(graph, [*results, *assertions]):
            if node.op == "placeholder" and graph is not self._trace.program.graph:
                continue
            origin, start = self._trace.origin_of(node), len(scope.checks)
            call = Call((), BOOL, node.name, functools.partial(self._storage, node), [], self._constant, self._memo)
            try:
                value = None
                if node in assertions:
                    self._assert(node, call, scope)
                else:
                    value = self._value_or_folded(node, call, scope)
                if not isinstance(node.target, torch._ops.HigherOrderOperator):
                    value = each_node(lambda x: scope.with_safe_indices(x, shared.origin_numbers), value)
            except UnsupportedError as error:
                self._refused[f"{origin.operator}: {error}"].append(origin)
                value = self._stand_in(node.meta.get("val"))
            except _UnknownOperandError:
                value = self._stand_in(node.meta.get("val"))
            self._values[node] = value
            for condition, message in call.requirements:
                scope.add_check(condition, with_place(message, origin))
            made = [condition for condition, _ in scope.checks[start:]]
            each_node(made.append, value)
            is_weight = node.op == "placeholder" and node not in self._inputs  # which takes its first reader's origin
            if not is_weight and (fresh := ancestors(made, shared.origin_numbers)):
                shared.origin_numbers.update(dict.fromkeys(fresh, len(shared.origins)))
                if node.meta.get("stack_trace", "") in self._trace.float32_places or operators.meets_complex(node):
                    shared.float32_origins.append(len(shared.origins))
                shared.origins.append(origin)

    def _subgraph(self, module: torch.fx.GraphModule, arguments: Sequence[Any], scope: Scope) -> list[Node]:
        """It is a `control_flow.Lower`."""
        graph, results = module.graph, pytree.tree_leaves(module.graph.output_node().args[0])
        with self._data.forgetting():
            for node, value in zip(graph.find_nodes(op="placeholder"), arguments, strict=True):
                self._values[node] = value
                if isinstance(value, Node):
                    self._data.add_number(Call((), BOOL), node.meta.get("val"), value)
            self._lower(graph, results, scope)
        values = self._argument(results)
        if any(isinstance(value, Complex) for value in values):
            raise UnsupportedError("a complex result of a branch or a loop; pass on its view_as_real")
        return [value if isinstance(value, Node) else Call((), INT64).full((), value) for value in values]

    def _assignment(self, target: Node, value: Node) -> Node:
        [value] = self._equal.spelt_alike([value], target.shape)
        if value.shape != target.shape:
            name = target.op.name.removeprefix("model.") if isinstance(target.op, State) else "an input"
            raise Error(f"the model changes the shape of {name}; give it its largest size, and write into it")
        return ops.assign(target, value)

    def _assert(self, node: torch.fx.Node, call: Call, scope: Scope) -> None:
        holds = self._argument(node.args[0])
        if node.args[1:2] == (forking.ONLY_WHERE,):
            scope.is_meant = holds
            return
        if node.args[1:2] == (forking.EVERYWHERE,):
            return scope.end_way(holds)
        condition = call.converted(holds) if isinstance(holds, Node) else call.full((), holds)
        if self._data.is_assumed(node.all_input_nodes[0].meta["val"]):
            return
        if not (isinstance(condition.op, Map) and condition.op.expr is TRUE):
            call.require(condition, message_of(node))

    def _value_or_folded(self, node: torch.fx.Node, call: Call, scope: Scope) -> Any:
        try:
            return self._value(node, call, scope)
        except UnsupportedError:
            if not tensors_in(node.meta.get("val")) or (value := self._folder.value_of(node)) is None:
                raise
        if node.op == "placeholder" and not value.is_complex():
            return self._value(node, call, scope)  # which says why not
        return pytree.tree_map_only(torch.Tensor, lambda x: self._folded(x, node), value)

    def _folded(self, tensor: torch.Tensor, node: torch.fx.Node) -> Node | Complex:
        parts = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        weight = self._shared.leaves.node_for(node.name, parts.detach().clone())
        return complex_numbers.from_pairs(weight) if tensor.is_complex() else weight

    def _constant(self, tensor: torch.Tensor) -> Node:
        return self._shared.leaves.node_for("table", tensor)

    def _value(self, node: torch.fx.Node, call: Call, scope: Scope) -> Any:
        example: Any = node.meta.get("val")
        if node in self._inputs:
            op = Input(self._inputs.index(node), self._trace.model.declared.name)
            return Node(op, (), self._sizes.shape(example), from_torch(example.dtype))
        if node.op == "placeholder":
            return self._shared.leaves.node_for(*self._trace.tensors[node]) if node in self._trace.tensors else None
        if node.target is operator.getitem:
            results, position = self._argument(node.args)
            if position >= len(results):
                raise UnsupportedError("a result that is only meant for training")
            return results[position]
        if isinstance(example, (*NUMBER_TYPES, int, float)):
            return self._number(node, call)
        if isinstance(node.target, torch._ops.HigherOrderOperator) and node.target.name() in control_flow.TABLE:
            return self._control_flow(node, call, scope)
        if not isinstance(node.target, torch._ops.OpOverload):
            raise UnsupportedError(reason_against(node.target))
        if (spec := self._manifest.operators.get(node.target.name())) is not None:
            results = operators.linked(node, self._arguments(node), self._data, spec.scratch_bytes)
        else:
            lowering = operators.lowering_for(node)
            results = operators.lowered(node, lowering, call, self._arguments(node), self._data, self._equal)
            _refuse_counted_steps(results, self._shared.origin_numbers)
        return results if isinstance(example, tuple | list) else results[0]

    def _number(self, node: torch.fx.Node, call: Call) -> Any:
        example, name = node.meta["val"], name_of(node.target)
        if name in ("sym_size", "sym_numel") and not self._data.resolves([example]):
            raise _UnknownOperandError
        if isinstance(example, int | float):
            return example
        if name not in _ITEMS and not isinstance(example, torch.SymBool) and not self._sizes.depends_on_data(example):
            return self._sizes.size(example) if isinstance(example, torch.SymInt) else self._sizes.real(example)
        value = lower_number(replace(call, dtype=NUMBER_TYPES[type(example)]), node.target, self._argument(node.args))
        if name in _ITEMS or (isinstance(example, torch.SymInt) and example.node.expr.is_Symbol):
            self._data.add_number(call, example, value)
        return value

    def _control_flow(self, node: Any, call: Call, scope: Scope) -> list[Node]:
        name = f"{node.name}.{len(self._shared.origins)}"
        context = control_flow.Context(call, scope, self._subgraph, name, self._manifest.options.max_loop_steps)
        results = control_flow.TABLE[node.target.name()](context, *self._argument(node.args))
        for number, example in enumerate(node.meta["val"]):
            if isinstance(example, torch.Tensor):
                results[number] = self._data.fitted(call, results[number], example)
                self._data.add_choice(example)
            else:
                self._data.add_number(call, example, results[number])
        return results

    def _arguments(self, node: torch.fx.Node) -> list[Any]:
        """Every argument of the operator's schema, in order, with defaults filled in."""

        def as_size(value: torch.fx.Node) -> Any:
            example, lowered = value.meta.get("val"), self._argument(value)
            if not isinstance(lowered, Node):
                return lowered
            if not isinstance(example, torch.SymInt) or not self._data.resolves([example]):
                raise UnsupportedError(DATA_DEPENDENT)
            return self._sizes.size(example)

        schema = node.target._schema.arguments  # type: ignore[union-attr]
        rest = (node.kwargs.get(argument.name, argument.default_value) for argument in schema[len(node.args) :])
        return [
            self._argument(value, self._argument if re.search("Tensor|number", str(argument.type)) else as_size)
            for argument, value in zip(schema, [*node.args, *rest], strict=True)
        ]

    def _storage(self, node: Any) -> tuple[Node, Index]:
        """The memory under an operator's first argument, as a vector, from a tensor that fills it."""
        start = self._sizes.size(node.args[0].meta["val"].storage_offset())
        node = node.args[0]
        while is_view(node):
            node = node.args[0]
        example = node.meta["val"]
        if isinstance(example, torch.Tensor) and self._sizes.size(example.storage_offset()) is ZERO:
            strides = [self._sizes.size(stride) for stride in example.stride()]
            order = sorted(range(example.dim()), key=lambda axis: -strides[axis].high)
            x = views.permute(self._argument(node), order)
            if all(x.shape[n] is ONE or strides[axis] is product(x.shape[n + 1 :]) for n, axis in enumerate(order)):
                return views.reshape(x, [x.size]), start
        raise UnsupportedError("strides into a tensor that is not dense")

    def _argument(self, value: Any, convert: Callable[[torch.fx.Node], Any] | None = None) -> Any:
        if isinstance(value, list | tuple):
            return [self._argument(item, convert) for item in value]
        if not isinstance(value, torch.fx.Node):
            return value
        if value.op == "get_attr":
            return getattr(value.graph.owning_module, str(value.target))
        if self._values.get(value) is None:
            raise _UnknownOperandError
        return convert(value) if convert else self._values[value]

    def _stand_in(self, example: Any) -> Any:
        """Lets the import go on after a refusal, so that one report has them all."""
        if isinstance(example, tuple | list):
            return [self._stand_in(part) for part in example]
        try:
            is_tensor = isinstance(example, torch.Tensor)
            return Node(Weight(""), (), self._sizes.shape(example), from_torch(example.dtype)) if is_tensor else None
        except UnsupportedError:
            return None


def _refuse_counted_steps(results: list[Any], known: Container[Node]) -> None:
    fresh = ancestors((x for x in results if isinstance(x, Node)), known)
    if any(isinstance(node.op, Loop) and counts_in(node.op.region.steps) for node in fresh):
        raise UnsupportedError("a number of steps that depends on the data; pad the sequence, or use while_loop")


class _UnknownOperandError(Exception):
    """An operand comes from an operator that has been refused already."""
