"""An exported program to the IR, one ATen call at a time."""

import json
import operator
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch.export.graph_signature import OutputKind
from torch.utils import _pytree as pytree

from aitbuild.formats.dtypes import BOOL, BY_NAME, MAX_RANK
from aitbuild.formats.origins import Origin
from aitbuild.formats.signature import OutputPort, Signature
from aitbuild.frontend.lowering import complex_numbers, lowering_of
from aitbuild.frontend.lowering.call import Call
from aitbuild.frontend.lowering.numbers import NUMBER_TYPES, lower_number
from aitbuild.frontend.tensors import DATA_DEPENDENT, UnsupportedError, from_torch, is_large
from aitbuild.frontend.trace.assertions import assertions_in, message_of, with_place
from aitbuild.frontend.trace.conditions import Conditions, Trial
from aitbuild.frontend.trace.leaves import Leaves
from aitbuild.frontend.trace.refusals import reason_against, report
from aitbuild.frontend.trace.sizes import Sizes
from aitbuild.frontend.trace.tracing import Trace, inputs_of, is_view, needed_for
from aitbuild.ir import ops, verifier, views
from aitbuild.ir.graph import Graph, Input, Node, State, Weight, ancestors
from aitbuild.ir.index import ONE, ZERO, Index, product
from aitbuild.ir.module import Function, Module, Notes
from aitbuild.manifest.project import Project
from aitbuild.support.errors import Error


@dataclass
class Shared:
    """What all of a model's functions add to as they are imported."""

    leaves: Leaves
    origins: list[Origin] = field(default_factory=list)
    float32_origins: list[int] = field(default_factory=list)  # which the model keeps out of autocast
    origin_numbers: dict[Node, int] = field(default_factory=dict)

    def module(self, functions: Sequence[Function]) -> tuple[Module, dict[str, torch.Tensor]]:
        """Also gives the weights that it needs, with the first value of each state that does not start at zero."""
        leaves = [x.op for function in functions for x in function.graph.nodes if isinstance(x.op, Weight | State)]
        weights = {
            op.name: self.leaves.tensors[op.name] for op in leaves if isinstance(op, Weight) or not op.starts_at_zero
        }
        large = [name for name, tensor in weights.items() if is_large(tensor)]
        return Module(tuple(functions), Notes([x.layer for x in self.origins], self.float32_origins, large)), weights


def import_trace(
    trace: Trace, project: Project, shared: Shared, watched: Sequence[torch.fx.Node] = ()
) -> tuple[Function, list[Trial]]:
    """Also gives the sizes at which verification must show that the trace holds. `watched` become further outputs."""
    program, declared, mutated = trace.program, trace.model.declared, trace.mutated
    inputs = inputs_of(program)
    sizes = Sizes(declared.dim_ranges(), declared.input_ports(), [node.meta["val"] for node in inputs])
    returned = zip(program.graph.output_node().args[0], program.graph_signature.output_specs, strict=True)
    results = [node for node, spec in returned if spec.kind != OutputKind.TOKEN]  # tokens only order side effects
    if not trace.output_names and not (declared.key and mutated):
        raise Error("the model returns no tensor" + (", and changes no buffer or input" if declared.key else ""))
    try:
        (conditions := Conditions(sizes, project)).require_all()
    except UnsupportedError as error:
        raise project.error(("dims",), f"the model ties its inputs' sizes together with {error}") from None
    outputs = [*results[len(mutated) :][: len(trace.output_names)], *watched]
    graph = _Importer(trace, sizes, shared).run(outputs, dict(zip(mutated, results, strict=False)))
    verifier.verify(graph, "import")

    names = [*trace.output_names, *(f"watch/{number}" for number in range(len(watched)))]
    for name, output in zip(names, graph.results, strict=True):
        if output.dtype.name not in BY_NAME:
            raise Error(f"the model's result '{name}' has type {output.dtype}; convert it to a wider one")
        if output.rank > MAX_RANK:
            raise Error(f"the model's result '{name}' has rank {output.rank}, and the limit is {MAX_RANK}")
    ports = tuple(OutputPort(name, x.dtype.name) for name, x in zip(names, graph.results, strict=True))
    in_ports = (replace(port, is_mutated=x in mutated) for port, x in zip(declared.input_ports(), inputs, strict=True))
    signature = Signature(declared.dim_ranges(), tuple(in_ports), ports, trace.structure)
    constants = {name: json.dumps(value) for name, value in declared.constants.items()}
    left_to_run, parameters = tuple(dict.fromkeys(conditions.left_to_run)), trace.model.arguments.in_calling_order()
    function = Function(declared.name, graph, signature, left_to_run, constants, parameters)
    return function, conditions.doubtful


class _Importer:
    def __init__(self, trace: Trace, sizes: Sizes, shared: Shared) -> None:
        self._trace, self._sizes, self._shared = trace, sizes, shared
        self._function = trace.model.declared.name
        self._inputs = inputs_of(trace.program)
        self._values: dict[torch.fx.Node, Any] = {}
        self._assertions = assertions_in(trace.program.graph, sizes)
        self._requirements: list[tuple[Node, str]] = []  # of the operator that is being lowered

    def run(self, results: list[Any], changes: dict[torch.fx.Node, Any]) -> Graph:
        shared = self._shared
        refused: dict[str, list[Origin]] = defaultdict(list)
        checks: list[Node] = []
        for node in needed_for(self._trace.program.graph, [*results, *changes, *changes.values(), *self._assertions]):
            origin = self._trace.origin_of(node)
            try:
                self._values[node] = self._value(node)
            except UnsupportedError as error:
                refused[f"{origin.operator}: {error}"].append(origin)
                self._values[node] = self._stand_in(node.meta.get("val"))
            except _UnknownOperandError:
                self._values[node] = self._stand_in(node.meta.get("val"))
            value = self._values[node]
            made = [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, Node)]
            own_checks = [ops.check(holds, with_place(message, origin)) for holds, message in self._requirements]
            self._requirements.clear()
            checks += own_checks
            is_weight = node.op == "placeholder" and node not in self._inputs  # which takes its first reader's origin
            if not is_weight and (fresh := ancestors(made + own_checks, shared.origin_numbers)):
                shared.origin_numbers.update(dict.fromkeys(fresh, len(shared.origins)))
                if node.meta.get("stack_trace", "") in self._trace.float32_places:
                    shared.float32_origins.append(len(shared.origins))
                shared.origins.append(origin)
        for node in (*results, *changes.values()):
            if isinstance(self._values[node], complex_numbers.Complex):
                refused[f"a result: {complex_numbers.REFUSAL}"].append(self._trace.origin_of(node))
        if refused:
            raise Error(report(refused))
        assignments = (self._assignment(self._values[old], self._values[new]) for old, new in changes.items())
        return Graph((*(self._values[result] for result in results), *checks, *assignments), shared.origin_numbers)

    def _assignment(self, target: Node, value: Node) -> Node:
        if value.shape != target.shape:
            name = target.op.name.removeprefix("model.") if isinstance(target.op, State) else "an input"
            raise Error(f"the model changes the shape of {name}; give it its largest size, and write into it")
        return ops.assign(target, value)

    def _value(self, node: torch.fx.Node) -> Any:
        example: Any = node.meta.get("val")
        if node in self._inputs:
            op = Input(self._inputs.index(node), self._function)
            return Node(op, (), self._sizes.shape(example), from_torch(example.dtype))
        if node.op == "placeholder":
            return self._shared.leaves.node_for(*self._trace.tensors[node]) if node in self._trace.tensors else None
        if node.target is operator.getitem:
            results, position = self._argument(node.args)
            if position >= len(results):
                raise UnsupportedError("a result that is only meant for training")
            return results[position]
        if node in self._assertions:
            condition = Call((), BOOL).converted(self._argument(node.args[0]))
            return self._requirements.append((condition, message_of(node)))
        if self._sizes.depends_on_data(example):
            call = Call((), NUMBER_TYPES[type(example)], requirements=self._requirements)
            return lower_number(call, node.target, self._argument(node.args))
        if isinstance(example, torch.SymInt):
            return self._sizes.size(example)
        if isinstance(example, torch.SymFloat):
            return self._sizes.real(example)
        if isinstance(example, int | float):
            return example
        if self._meets_complex(node):
            call = Call(self._sizes.shape(example), from_torch(example.dtype.to_real()))
            return complex_numbers.lower(getattr(node.target, "__name__", ""), call, self._arguments(node))
        if (lowering := lowering_of(node.target)) is None:
            return self._constant(node)
        examples = example if isinstance(example, tuple | list) else [example]
        arguments = self._arguments(node)
        shape, dtype = self._sizes.shape(examples[0]), from_torch(examples[0].dtype)
        call = Call(shape, dtype, node.name, lambda: self._storage(node), self._requirements)
        made = lowering(call, *arguments)
        results = list(map(self._conformed, [made] if isinstance(made, Node) else made, examples))
        return results if examples is example else results[0]

    def _meets_complex(self, node: torch.fx.Node) -> bool:
        is_made = node.target is torch.ops.aten.complex.default
        is_taken = any(isinstance(self._values.get(x), complex_numbers.Complex) for x in node.all_input_nodes)
        if is_taken and not isinstance(node.meta.get("val"), torch.Tensor):
            raise UnsupportedError(complex_numbers.REFUSAL)
        return is_made or is_taken

    def _constant(self, node: Any) -> Node:
        """An operator that needs no tensor and no dim, such as `triu_indices`, needs no kernel either."""
        is_plain = isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "aten"
        is_fixed = is_plain and not node.all_input_nodes and torch.Tag.nondeterministic_seeded not in node.target.tags
        if not is_fixed or not isinstance(node.meta.get("val"), torch.Tensor):
            raise UnsupportedError(reason_against(node.target))
        return self._shared.leaves.node_for(node.name, node.target(*node.args, **node.kwargs))

    def _arguments(self, node: torch.fx.Node) -> list[Any]:
        """Every argument of the operator's schema, in order, with defaults filled in."""
        schema = node.target._schema.arguments  # type: ignore[union-attr]
        rest = (node.kwargs.get(argument.name, argument.default_value) for argument in schema[len(node.args) :])
        given = [*node.args, *rest]
        for argument, value in zip(schema, given, strict=True):
            examples = [x.meta.get("val") for x in pytree.tree_leaves(value) if isinstance(x, torch.fx.Node)]
            if not re.search("Tensor|number", str(argument.type)) and any(map(self._sizes.depends_on_data, examples)):
                raise UnsupportedError(DATA_DEPENDENT)
        return [self._argument(value) for value in given]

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

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            if self._values.get(value) is None:
                raise _UnknownOperandError
            return self._values[value]
        return [self._argument(item) for item in value] if isinstance(value, list | tuple) else value

    def _conformed(self, result: Node, example: torch.Tensor) -> Node:
        """Equal sizes can be spelt differently, so every value takes torch's spelling."""
        return ops.stored_as(views.reshape(result, self._sizes.shape(example)), from_torch(example.dtype))

    def _stand_in(self, example: Any) -> Any:
        """Lets the import go on after a refusal, so that one report has them all."""
        if isinstance(example, tuple | list):
            return [self._stand_in(part) for part in example]
        try:
            is_tensor = isinstance(example, torch.Tensor)
            return Node(Weight(""), (), self._sizes.shape(example), from_torch(example.dtype)) if is_tensor else None
        except UnsupportedError:
            return None


class _UnknownOperandError(Exception):
    """An operand comes from an operator that has been refused already."""
