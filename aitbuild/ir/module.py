"""An exported model: its functions' graphs and signatures, as the frontend hands them on."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from aitbuild.formats.signature import DimRange, Extent, Signature
from aitbuild.ir import ops, serial
from aitbuild.ir.graph import Assign, Dequantise, Graph, Map, Node, State, ancestors
from aitbuild.ir.index import Atom, Binary, Dim, Index, const
from aitbuild.ir.scalar import Expr


@dataclass(frozen=True)
class SizeCondition:
    """The graph is right only where this holds, and the build could not show that it always does."""

    holds: Expr  # of the dims
    message: str


@dataclass(frozen=True)
class Notes:
    """What the graph does not say about the model."""

    layers: list[str] = field(default_factory=list)  # the name of each origin's layer
    float32_origins: list[int] = field(default_factory=list)  # which the model keeps out of autocast
    large_weights: list[str] = field(default_factory=list)  # which hold numbers as large as a mask's
    expanded_codes: list[str] = field(default_factory=list)  # weights that were to be codes, and are floats
    task: dict[str, Any] = field(default_factory=dict)  # its description, if there is one or a tokenizer
    typical: dict[str, list[int]] = field(default_factory=dict)  # the sizes of the dims that a task supplies


@dataclass(frozen=True)
class Function:
    name: str
    graph: Graph
    signature: Signature
    conditions: tuple[SizeCondition, ...] = ()
    constants: Mapping[str, str] = field(default_factory=dict)  # the arguments that it was traced with, in JSON
    parameters: tuple[str, ...] = ()  # the names of a Python call's arguments, by position

    def atoms_at(self, sizes: Mapping[str, int]) -> dict[Atom, int]:
        return {dim_atom(dim): sizes[dim.name] // dim.multiple_of for dim in self.signature.dims}

    def atoms_for(self, shapes: Iterable[Sequence[int]]) -> dict[Atom, int]:
        """The dims of a call whose inputs have these shapes."""
        return self.atoms_at(self.signature.sizes_from(shapes))

    @cached_property
    def changed_state(self) -> set[Node]:
        return {node.args[0] for node in self.graph.assignments if isinstance(node.args[0].op, State)}

    @cached_property
    def read_state(self) -> set[Node]:
        values = (node.args[1] if isinstance(node.op, Assign) else node for node in self.graph.outputs)
        return {node for node in ancestors(values) if isinstance(node.op, State)}


@dataclass(frozen=True)
class Module:
    """Its functions' graphs share the nodes of weights and of state, and one table of origins."""

    functions: tuple[Function, ...]
    notes: Notes = field(default_factory=Notes)

    @cached_property
    def graph(self) -> Graph:
        """All functions as one graph, which is how passes see them."""
        outputs = tuple(node for function in self.functions for node in function.graph.outputs)
        return Graph(outputs, self.functions[0].graph.origins)

    def split(self, joined: Graph) -> list[Graph]:
        """Each function's part of what passes have made of `graph`."""
        return _split(joined, [len(function.graph.outputs) for function in self.functions])

    def with_graph(self, joined: Graph) -> "Module":
        """With what a pass has made of `graph`."""
        functions = (replace(x, graph=graph) for x, graph in zip(self.functions, self.split(joined), strict=True))
        return replace(self, functions=tuple(functions))

    def precision(self, option: str | None) -> str:
        """The lowest in the model or the manifest's options."""
        quantised = {node for node in self.graph.nodes if isinstance(node.op, Dequantise)}  # whose scales say nothing
        used = {node.dtype.name for node in (*quantised, *ancestors(self.graph.outputs, quantised))} | {option}
        return next((name for name in ("bfloat16", "float16") if name in used), "float32")

    def to_json(self) -> str:
        functions = [_function_to_json(function) for function in self.functions]
        return json.dumps({"functions": functions, "graph": serial.encode(self.graph), "notes": asdict(self.notes)})

    @staticmethod
    def read(path: Path) -> "Module":
        data = json.loads(path.read_text())
        graphs = _split(serial.decode(data["graph"]), [function["outputs"] for function in data["functions"]])
        return Module(tuple(map(_function_from_json, data["functions"], graphs)), Notes(**data["notes"]))


def _split(joined: Graph, counts: Sequence[int]) -> list[Graph]:
    edges = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [Graph(joined.outputs[start:end], joined.origins) for start, end in edges]


def _function_to_json(function: Function) -> dict[str, Any]:
    conditions = Graph(tuple(ops.generate((), x.holds, x.holds.dtype) for x in function.conditions), {})
    return {
        "name": function.name,
        "outputs": len(function.graph.outputs),
        "signature": asdict(function.signature),
        "conditions": serial.encode(conditions),
        "messages": [condition.message for condition in function.conditions],
        "constants": function.constants,
        "parameters": function.parameters,
    }


def _function_from_json(data: Mapping[str, Any], graph: Graph) -> Function:
    tests = [node.op.expr for node in serial.decode(data["conditions"]).outputs if isinstance(node.op, Map)]
    conditions = tuple(map(SizeCondition, tests, data["messages"]))
    signature = Signature.from_json(data["signature"])
    return Function(data["name"], graph, signature, conditions, data["constants"], tuple(data["parameters"]))


def dim_atom(dim: DimRange) -> Dim:
    """The atom counts in units of `multiple_of`, which lets the simplifier see what divides the size."""
    return Dim(dim.name, dim.min // dim.multiple_of, dim.max // dim.multiple_of)


def extent_index(extent: Extent, dims: tuple[DimRange, ...]) -> Index:
    if extent.dim is None:
        return const(extent.offset)
    dim = next(dim for dim in dims if dim.name == extent.dim)
    return dim_atom(dim).as_index * dim.multiple_of * extent.scale + extent.offset


def describe_size(size: Index, dims: tuple[DimRange, ...]) -> str:
    """In the manifest's terms, as Python would write it."""
    units = {dim.name: dim.multiple_of for dim in dims}

    def spell(atom: Atom) -> str:
        if not isinstance(atom, Binary):
            return atom.text if units[atom.text] == 1 else f"({atom.text} / {units[atom.text]})"
        left, right = (part.format(spell) for part in atom.parts)
        if atom.operator in ("min", "max"):
            return f"{atom.operator}({left}, {right})"
        left, right = (f"({text})" if " " in text else text for text in (left, right))
        return f"({left} {'//' if atom.operator == 'div' else '%'} {right})"

    return re.sub(r"\((\w+) / (\d+)\) \* \2\b", r"\1", size.format(spell))
