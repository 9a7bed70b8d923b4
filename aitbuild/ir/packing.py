"""The pack step: runs a recipe on the weights, one constant at a time, and writes the blob that is embedded."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from aitbuild.arrays import Array
from aitbuild.ir import serial
from aitbuild.ir.graph import Graph, Node, Weight
from aitbuild.ir.interpreter import evaluate


def recipe_to_json(recipe: Graph, offsets: Sequence[int]) -> str:
    return json.dumps({"offsets": offsets, "graph": serial.encode(Graph(recipe.outputs, {}))})


def pack(recipe_json: str, read_weight: Callable[[str], Array], blob: Path) -> None:
    data = json.loads(recipe_json)
    *offsets, size = data["offsets"]

    def leaf(node: Node) -> Array:
        assert isinstance(node.op, Weight)
        return read_weight(node.op.name)

    with blob.open("wb") as file:
        for constant, offset in zip(serial.decode(data["graph"]).outputs, offsets, strict=True):
            [value] = evaluate([constant], leaf)
            file.seek(offset)
            file.write(np.ravel(value).view(np.uint8).data)
        file.truncate(size)
