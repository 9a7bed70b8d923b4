"""An exported program to the IR, one ATen call at a time."""

import operator
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from aitbuild.dtypes import MAX_RANK
from aitbuild.errors import Error
from aitbuild.frontend.conditions import require_conditions
from aitbuild.frontend.lowering import lowering_of
from aitbuild.frontend.lowering.call import Call
from aitbuild.frontend.sizes import Sizes
from aitbuild.frontend.tensors import UnsupportedError, from_torch
from aitbuild.frontend.tracing import Trace
from aitbuild.frontend.user_errors import is_users
from aitbuild.ir import ops, verifier, views
from aitbuild.ir.graph import Graph, Input, Node, Weight, ancestors
from aitbuild.ir.module import Module
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest
from aitbuild.origins import Origin
from aitbuild.signature import OutputPort, Signature

_FRAME = re.compile(r'File "(.*)", line (\d+), in .*(?:\n +(.*))?')


@dataclass(frozen=True)
class Imported:
    module: Module
    origins: list[Origin]
    weights: dict[str, torch.Tensor]
    doubtful_sizes: list[dict[str, int]]  # at which verification must show that the trace holds


def import_trace(trace: Trace, project: Project, manifest: Manifest) -> Imported:
    program = trace.program
    _refuse_mutation(program)
    placeholders = dict(
        zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    )
    inputs = [node for node, spec in placeholders.items() if spec.kind == InputKind.USER_INPUT]
    sizes = Sizes(manifest.dim_ranges(), manifest.input_ports(), [node.meta["val"] for node in inputs])
    importer = _Importer(program, sizes, inputs, {node: spec.target for node, spec in placeholders.items()})
    results = program.graph.output_node().args[0]
    assert isinstance(results, tuple | list)
    try:
        doubtful = require_conditions(sizes, project)
    except UnsupportedError as error:
        raise project.error(("dims",), f"the model ties its inputs' sizes together with {error}") from None
    graph = importer.run(list(results))
    verifier.verify(graph, "import")

    for name, output in zip(trace.output_names, graph.outputs, strict=True):
        if output.rank > MAX_RANK:
            raise Error(f"the model's result '{name}' has rank {output.rank}, and the limit is {MAX_RANK}")
    ports = tuple(OutputPort(name, x.dtype.name) for name, x in zip(trace.output_names, graph.outputs, strict=True))
    signature = Signature(manifest.dim_ranges(), manifest.input_ports(), ports, trace.structure)
    used = [node.op.name for node in graph.nodes if isinstance(node.op, Weight)]
    return Imported(
        Module(graph, signature), importer.origins, {name: importer.weights[name] for name in used}, doubtful
    )


class _Importer:
    def __init__(
        self, program: ExportedProgram, sizes: Sizes, inputs: list[torch.fx.Node], names: dict[torch.fx.Node, Any]
    ) -> None:
        self._program = program
        self._sizes = sizes
        self._inputs = inputs
        self._names = names
        self._state: dict[str, Any] = {**program.state_dict, **program.constants}
        self._values: dict[torch.fx.Node, Any] = {}
        self._distinct_weights: dict[tuple[Any, ...], Node] = {}
        self._origin_numbers: dict[Node, int] = {}
        self.origins: list[Origin] = []
        self.weights: dict[str, torch.Tensor] = {}

    def run(self, results: list[Any]) -> Graph:
        refused: dict[str, list[Origin]] = defaultdict(list)
        for node in self._needed(results):
            origin = _origin(node)
            try:
                self._values[node] = self._value(node)
            except UnsupportedError as error:
                refused[f"{origin.operator}: {error}" if str(error) else origin.operator].append(origin)
                self._values[node] = self._stand_in(node.meta.get("val"))
            except _UnknownOperandError:
                self._values[node] = self._stand_in(node.meta.get("val"))
            value = self._values[node]
            made = [item for item in (value if isinstance(value, list | tuple) else [value]) if isinstance(item, Node)]
            if fresh := ancestors(made, self._origin_numbers):
                self._origin_numbers |= dict.fromkeys(fresh, len(self.origins))
                self.origins.append(origin)
        if refused:
            raise Error(_report(refused))
        return Graph(tuple(self._values[result] for result in results), self._origin_numbers)

    def _needed(self, results: list[torch.fx.Node]) -> list[torch.fx.Node]:
        needed = set(results)
        for node in reversed(self._program.graph.nodes):
            if node in needed:
                needed.update(node.all_input_nodes)
        return [node for node in self._program.graph.nodes if node in needed and node.op != "get_attr"]

    def _value(self, node: torch.fx.Node) -> Any:
        example: Any = node.meta.get("val")
        if node in self._inputs:
            return Node(Input(self._inputs.index(node)), (), self._sizes.shape(example), from_torch(example.dtype))
        if node.op == "placeholder":
            return self._weight(self._names[node])
        if node.target is operator.getitem:
            results, position = self._argument(node.args)
            if position >= len(results):
                raise UnsupportedError("a result that is only meant for training")
            return results[position]
        if isinstance(example, torch.SymInt):
            return self._sizes.size(example)
        if isinstance(example, torch.SymFloat):
            return self._sizes.real(example)
        if isinstance(example, int | float):
            return example
        if (lowering := lowering_of(node.target)) is None:
            raise UnsupportedError
        main = example[0] if isinstance(example, tuple | list) else example
        call = Call(self._sizes.shape(main), from_torch(main.dtype))
        result = lowering(call, *self._arguments(node))
        if isinstance(result, Node):
            return self._conformed(result, example)
        return [self._conformed(item, part) for item, part in zip(result, example, strict=False)]

    def _arguments(self, node: torch.fx.Node) -> list[Any]:
        """Every argument of the operator's schema, in order, with defaults filled in."""
        schema = node.target._schema.arguments  # type: ignore[union-attr]
        rest = (node.kwargs.get(argument.name, argument.default_value) for argument in schema[len(node.args) :])
        return [self._argument(value) for value in (*node.args, *rest)]

    def _argument(self, value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            if self._values.get(value) is None:
                raise _UnknownOperandError
            return self._values[value]
        return [self._argument(item) for item in value] if isinstance(value, list | tuple) else value

    def _conformed(self, result: Node, example: torch.Tensor) -> Node:
        """Equal sizes can be spelt differently, so every value takes torch's spelling."""
        return ops.stored_as(views.reshape(result, self._sizes.shape(example)), from_torch(example.dtype))

    def _weight(self, target: str) -> Node:
        tensor = self._state[target]
        if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided or tensor.is_meta:
            raise UnsupportedError(f"{target.removeprefix('model.')} is not a plain dense tensor with data")
        identity = (tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype)  # tied weights are one weight
        if identity not in self._distinct_weights:
            self.weights[target] = tensor
            self._distinct_weights[identity] = Node(
                Weight(target), (), self._sizes.shape(tensor), from_torch(tensor.dtype)
            )
        return self._distinct_weights[identity]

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


def _origin(node: torch.fx.Node) -> Origin:
    modules = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
    frames = [frame for frame in _FRAME.findall(node.meta.get("stack_trace") or "") if is_users(frame[0])]
    file, line, code = frames[-1] if frames else ("", "0", "")
    name = str(node.target).removesuffix(".default") if node.op == "call_function" else "a tensor of the model"
    return Origin(name, re.sub(r"^model\.?", "", modules[-1]) if modules else "", file, int(line), code)


def _report(refused: dict[str, list[Origin]]) -> str:
    lines = ["the model uses operators that aitbuild does not support:"]
    for what, origins in refused.items():
        lines.append(f"  {what}")
        by_line: dict[tuple[str, int], list[Origin]] = defaultdict(list)
        for origin in origins:
            by_line[origin.file, origin.line].append(origin)
        lines += [f"    {same[0]}" + f" (and {len(same) - 1} more)" * (len(same) > 1) for same in by_line.values()]
    return "\n".join(lines)


def _refuse_mutation(program: ExportedProgram) -> None:
    changed = [spec.target for spec in program.graph_signature.output_specs if spec.kind != OutputKind.USER_OUTPUT]
    if changed:
        names = ", ".join(str(target).removeprefix("model.") for target in changed)
        raise Error(f"the model changes an input or a buffer in place, which aitbuild does not support: {names}")
