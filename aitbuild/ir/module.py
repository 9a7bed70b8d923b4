"""An exported model: its graph and its signature, as the frontend hands them on."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from aitbuild.formats.signature import DimRange, Extent, Signature
from aitbuild.ir import ops, serial
from aitbuild.ir.graph import Graph, Map
from aitbuild.ir.index import Atom, Binary, Dim, Index, const
from aitbuild.ir.scalar import Expr


@dataclass(frozen=True)
class SizeCondition:
    """The graph is right only where this holds, and the build could not show that it always does."""

    holds: Expr  # of the dims
    message: str


@dataclass(frozen=True)
class Notes:
    """What the graph does not say about the model, and `precision` needs to know."""

    layers: list[str] = field(default_factory=list)  # the name of each origin's layer
    float32_origins: list[int] = field(default_factory=list)  # which the model keeps out of autocast
    large_weights: list[str] = field(default_factory=list)  # which hold numbers as large as a mask's


@dataclass(frozen=True)
class Module:
    graph: Graph
    signature: Signature
    notes: Notes = field(default_factory=Notes)
    conditions: tuple[SizeCondition, ...] = ()

    def atoms_at(self, sizes: Mapping[str, int]) -> dict[Atom, int]:
        return {dim_atom(dim): sizes[dim.name] // dim.multiple_of for dim in self.signature.dims}

    def precision(self, option: str | None) -> str:
        """The lowest in the model or the manifest's options."""
        used = {node.dtype.name for node in self.graph.nodes} | {option}
        return next((name for name in ("bfloat16", "float16") if name in used), "float32")

    def to_json(self) -> str:
        conditions = Graph(tuple(ops.generate((), x.holds, x.holds.dtype) for x in self.conditions), {})
        return json.dumps(
            {
                "signature": asdict(self.signature),
                "graph": serial.encode(self.graph),
                "notes": asdict(self.notes),
                "conditions": serial.encode(conditions),
                "messages": [condition.message for condition in self.conditions],
            }
        )

    @staticmethod
    def read(path: Path) -> "Module":
        data = json.loads(path.read_text())
        tests = [node.op.expr for node in serial.decode(data["conditions"]).outputs if isinstance(node.op, Map)]
        conditions = tuple(map(SizeCondition, tests, data["messages"]))
        signature = Signature.from_json(data["signature"])
        return Module(serial.decode(data["graph"]), signature, Notes(**data["notes"]), conditions)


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
