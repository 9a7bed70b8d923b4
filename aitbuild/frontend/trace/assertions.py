"""The assertions that a model makes about its data. Those about sizes alone are conditions: see conditions.py."""

from pathlib import Path

import torch

from aitbuild.formats.origins import Origin
from aitbuild.frontend.trace.sizes import Sizes
from aitbuild.frontend.trace.tracing import needed_for

_ON_TENSORS = ("aten::_assert_async", "aten::_functional_assert_async")
_LAYOUTS = ("aten::sym_storage_offset", "aten::sym_stride")
_ON_NUMBERS = ("aten::_assert_scalar", "aten::_functional_assert_scalar")


def assertions_in(graph: torch.fx.Graph, sizes: Sizes) -> list[torch.fx.Node]:
    """Each one's first argument is its condition."""

    def is_about_data(node: torch.fx.Node) -> bool:
        name, condition = _name(node), node.args[0] if node.args else None
        if name not in _ON_TENSORS + _ON_NUMBERS or not isinstance(condition, torch.fx.Node):
            return False
        if name in _ON_TENSORS:
            return True
        if not sizes.depends_on_data(condition.meta.get("val")):
            return False
        # An assertion about a layout is torch's own affair.
        return not any(_name(x) in _LAYOUTS for x in needed_for(graph, [condition]))

    return list(filter(is_about_data, graph.nodes))


def message_of(assertion: torch.fx.Node) -> str:
    text = assertion.args[1] if _name(assertion) in _ON_TENSORS and len(assertion.args) > 1 else ""
    return f"the model's assertion failed: {text}" if text else "the model's assertion failed"


def with_place(message: str, origin: Origin) -> str:
    """The file goes by its name alone, so that the library is the same wherever it is built."""
    line = f", {Path(origin.file).name}:{origin.line}: {origin.code}" if origin.file else ""
    return f"{message} (in {origin.layer}{line})"


def _name(node: torch.fx.Node) -> str:
    return node.target._schema.name if isinstance(node.target, torch._ops.OpOverload) else ""
