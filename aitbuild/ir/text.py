"""The canonical text form of a graph, for people and for tests."""

from dataclasses import fields

from aitbuild.ir.graph import Graph
from aitbuild.ir.loops import regions_around


def to_text(graph: Graph) -> str:
    names = {node: f"%{number}" for number, node in enumerate(graph.nodes)}
    lines = []
    for node, name in names.items():
        values = {field.name: getattr(node.op, field.name) for field in fields(node.op) if field.name != "inverse"}
        details = [f"{key}={_plain(value)}" for key, value in values.items() if value not in (None, (), "")]
        call = ", ".join([names[arg] for arg in node.args] + details)
        indent = "  " * len(regions_around(node))
        lines.append(f"{indent}{name}: {node.dtype}{list(node.shape)} = {type(node.op).__name__.lower()}({call})")
    return "\n".join([*lines, f"return {', '.join(names[output] for output in graph.outputs)}", ""])


def _plain(value: object) -> object:
    return list(value) if isinstance(value, tuple) else value
