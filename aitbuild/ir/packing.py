"""The pack step: runs a recipe on the weights, one constant at a time, and writes the blob that is embedded."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from aitbuild.arrays import Array
from aitbuild.errors import Error
from aitbuild.ir import serial
from aitbuild.ir.graph import Graph, Node, Weight, ancestors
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
            try:
                [value] = evaluate([constant], leaf)
            except OverflowError:
                raise _overflow_in(constant) from None
            file.seek(offset)
            file.write(np.ravel(value).view(np.uint8).data)
        file.truncate(size)


def _overflow_in(constant: Node) -> Error:
    names = [x.op.name.removeprefix("model.") for x in ancestors([constant]) if isinstance(x.op, Weight)]
    made_from = f" made from {', '.join(names[:4])}" if names else ""
    return Error(
        f"a constant{made_from} is too large for float16; "
        "list the module that uses it under options.keep_float32, or use precision: bfloat16"
    )
