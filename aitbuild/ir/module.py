"""An exported model: its functions' graphs and signatures, as the frontend hands them on."""

import itertools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from aitbuild.formats.signature import GENERATOR, DimRange, Extent, Signature
from aitbuild.ir import ops, serial
from aitbuild.ir.graph import Assign, Custom, Dequantise, Graph, Map, Node, State, ancestors
from aitbuild.ir.index import Atom, Binary, Dim, Index, const
from aitbuild.ir.interpreter import evaluate_at_sizes
from aitbuild.ir.scalar import TRUE, Expr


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
    expanded_codes: list[str] = field(default_factory=list)  # weights that were to be codes, and have their full size
    task: dict[str, Any] = field(default_factory=dict)  # its description, if there is one or a tokenizer
    typical: dict[str, list[int]] = field(default_factory=dict)  # the sizes of the dims that a task supplies


@dataclass(frozen=True)
class Function:
    """A model that branches on its sizes has one of these for each path. The first stands for them all."""

    name: str
    graph: Graph
    signature: Signature
    conditions: tuple[SizeCondition, ...] = ()
    constants: Mapping[str, str] = field(default_factory=dict)  # the arguments that it was traced with, in JSON
    parameters: tuple[str, ...] = ()  # the names of a Python call's arguments, by position
    is_taken: Expr = TRUE  # of the dims; no two paths are taken at the same sizes
    least: Mapping[str, int] = field(default_factory=dict)  # small sizes at which it is taken, if there are other paths
    other_paths: tuple["Function", ...] = ()

    @property
    def paths(self) -> tuple["Function", ...]:
        return (self, *self.other_paths)

    def path_number(self, dims: Mapping[Atom, int]) -> int:
        taken = (number for number, path in enumerate(self.paths) if evaluate_at_sizes(path.is_taken, dims))
        return next(taken, 0)

    def graph_at(self, dims: Mapping[Atom, int]) -> Graph:
        return self.paths[self.path_number(dims)].graph

    @cached_property
    def joined_graph(self) -> Graph:
        """Of all its paths."""
        return Graph(tuple(node for path in self.paths for node in path.graph.outputs), self.graph.origins)

    def atoms_at(self, sizes: Mapping[str, int]) -> dict[Atom, int]:
        return {dim_atom(dim): sizes[dim.name] // dim.multiple_of for dim in self.signature.dims}

    def atoms_for(self, shapes: Iterable[Sequence[int]]) -> dict[Atom, int]:
        """The dims of a call whose inputs have these shapes."""
        return self.atoms_at(self.signature.sizes_from(shapes))

    @cached_property
    def changed_state(self) -> set[Node]:
        return {node.args[0] for node in self.joined_graph.assignments if isinstance(node.args[0].op, State)}

    @cached_property
    def read_state(self) -> set[Node]:
        values = (node.args[1] if isinstance(node.op, Assign) else node for node in self.joined_graph.outputs)
        return {node for node in ancestors(values) if isinstance(node.op, State)}


@dataclass(frozen=True)
class Module:
    """Its functions' graphs share the nodes of weights and of state, and one table of origins."""

    functions: tuple[Function, ...]
    notes: Notes = field(default_factory=Notes)

    @property
    def paths(self) -> list[Function]:
        return [path for function in self.functions for path in function.paths]

    @cached_property
    def graph(self) -> Graph:
        """All functions as one graph, which is how passes see them."""
        return Graph(tuple(node for path in self.paths for node in path.graph.outputs), self.functions[0].graph.origins)

    @property
    def generator(self) -> State | None:
        """Of a model that draws random numbers."""
        states = (node.op for node in self.graph.nodes if isinstance(node.op, State))
        return next((state for state in states if state.name == f"model.{GENERATOR}"), None)

    @property
    def linked_operators(self) -> list[str]:
        return list(dict.fromkeys(node.op.name for node in self.graph.nodes if isinstance(node.op, Custom)))

    def with_graph(self, joined: Graph) -> "Module":
        """With what a pass has made of `graph`."""
        graphs = iter(_split(joined, [len(path.graph.outputs) for path in self.paths]))

        def renewed(path: Function) -> Function:
            return replace(path, graph=next(graphs), other_paths=tuple(map(renewed, path.other_paths)))

        return replace(self, functions=tuple(map(renewed, self.functions)))

    def precision(self, option: str | None) -> str:
        """The lowest in the model or the manifest's options."""
        quantised = {node for node in self.graph.nodes if isinstance(node.op, Dequantise)}  # whose scales say nothing
        used = {node.dtype.name for node in (*quantised, *ancestors(self.graph.outputs, quantised))} | {option}
        return next((name for name in ("bfloat16", "float16", "tf32") if name in used), "float32")

    def to_json(self) -> str:
        functions = [list(map(_path_to_json, function.paths)) for function in self.functions]
        return json.dumps({"functions": functions, "graph": serial.encode(self.graph), "notes": asdict(self.notes)})

    @staticmethod
    def read(path: Path) -> "Module":
        data = json.loads(path.read_text())
        counts = [path["outputs"] for paths in data["functions"] for path in paths]
        graphs = iter(_split(serial.decode(data["graph"]), counts))
        functions = ([_path_from_json(path, next(graphs)) for path in paths] for paths in data["functions"])
        return Module(tuple(replace(x, other_paths=tuple(others)) for x, *others in functions), Notes(**data["notes"]))


def _split(joined: Graph, counts: Sequence[int]) -> list[Graph]:
    edges = itertools.pairwise([0, *itertools.accumulate(counts)])
    return [Graph(joined.outputs[start:end], joined.origins) for start, end in edges]


def _path_to_json(function: Function) -> dict[str, Any]:
    tests = [function.is_taken, *(condition.holds for condition in function.conditions)]
    conditions = Graph(tuple(ops.generate((), test, test.dtype) for test in tests), {})
    return {
        "name": function.name,
        "outputs": len(function.graph.outputs),
        "signature": asdict(function.signature),
        "conditions": serial.encode(conditions),
        "messages": [condition.message for condition in function.conditions],
        "constants": function.constants,
        "parameters": function.parameters,
        "least": function.least,
    }


def _path_from_json(data: Mapping[str, Any], graph: Graph) -> Function:
    is_taken, *tests = [node.op.expr for node in serial.decode(data["conditions"]).outputs if isinstance(node.op, Map)]
    conditions = tuple(map(SizeCondition, tests, data["messages"]))
    signature = Signature.from_json(data["signature"])
    parameters = tuple(data["parameters"])
    return Function(data["name"], graph, signature, conditions, data["constants"], parameters, is_taken, data["least"])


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
            return atom.text if units.get(atom.text, 1) == 1 else f"({atom.text} / {units[atom.text]})"
        left, right = (part.format(spell) for part in atom.parts)
        if atom.operator in ("min", "max"):
            return f"{atom.operator}({left}, {right})"
        left, right = (f"({text})" if " " in text else text for text in (left, right))
        return f"({left} {'//' if atom.operator == 'div' else '%'} {right})"

    return re.sub(r"\((\w+) / (\d+)\) \* \2\b", r"\1", size.format(spell))
