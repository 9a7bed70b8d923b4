"""Graphs as JSON, so that the stages of a build can be joined by files."""

from dataclasses import fields, is_dataclass
from typing import Any

from aitbuild.formats import dtypes
from aitbuild.ir import computed, graph, index, scalar, winograd
from aitbuild.ir.graph import Graph

_CLASSES = {
    name: value
    for module in (dtypes, index, scalar, graph, winograd, computed)
    for name, value in vars(module).items()
    if isinstance(value, type) and is_dataclass(value)
}


def encode(source: Graph) -> dict[str, Any]:
    """A table of objects, each after those that it refers to, so that what is shared is written once."""
    numbers: dict[Any, int] = {}
    objects: list[list[Any]] = []

    def reference(value: Any) -> Any:
        if isinstance(value, tuple):
            return [reference(item) for item in value]
        if not is_dataclass(value):
            return value
        if value not in numbers:
            row = [
                type(value).__name__,
                *(reference(getattr(value, field.name)) for field in fields(value) if field.init),
            ]
            numbers[value] = len(objects)
            objects.append(row)
        return {"#": numbers[value]}

    origins = [[reference(node), source.origins.get(node)] for node in source.nodes]
    return {"objects": objects, "outputs": reference(source.outputs), "origins": origins}


def decode(data: dict[str, Any]) -> Graph:
    objects: list[Any] = []

    def resolve(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(resolve, value))
        return objects[value["#"]] if isinstance(value, dict) else value

    for name, *values in data["objects"]:
        objects.append(_CLASSES[name](*map(resolve, values)))
    origins = {node: origin for node, origin in resolve(data["origins"]) if origin is not None}
    return Graph(resolve(data["outputs"]), origins)
