"""An exported model: its graph and its signature, as the frontend hands them on."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from aitbuild.ir import serial
from aitbuild.ir.graph import Graph
from aitbuild.ir.index import Atom, Binary, Dim, Index, const
from aitbuild.signature import DimRange, Extent, Signature


@dataclass(frozen=True)
class Module:
    graph: Graph
    signature: Signature

    def to_json(self) -> str:
        return json.dumps({"signature": asdict(self.signature), "graph": serial.encode(self.graph)})

    @staticmethod
    def read(path: Path) -> "Module":
        data = json.loads(path.read_text())
        return Module(serial.decode(data["graph"]), Signature.from_json(data["signature"]))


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
