"""One operator of a trace as nodes, with the shapes and types that torch gives its results."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from aitbuild.frontend.lowering import boxes, complex_numbers, custom, fourier, lowering_of, name_of, selections
from aitbuild.frontend.lowering.call import Call, Lowering
from aitbuild.frontend.lowering.complex_numbers import each_node
from aitbuild.frontend.tensors import UnsupportedError, from_torch, tensors_in
from aitbuild.frontend.trace.data_sizes import DataSizes
from aitbuild.frontend.trace.equal_sizes import EqualSizes
from aitbuild.frontend.trace.refusals import reason_against
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node


def lowering_for(node: torch.fx.Node) -> Lowering | None:
    """For real tensors. It may be None only where the operator has complex ones."""
    lowering = lowering_of(node.target)
    if lowering is None and not (meets_complex(node) and name_of(node.target)):
        raise UnsupportedError(reason_against(node.target))
    return lowering


def lowered(
    node: torch.fx.Node, lowering: Lowering | None, call: Call, arguments: list[Any], data: DataSizes, equal: EqualSizes
) -> list[Any]:
    name, examples = name_of(node.target), _examples_of(node)
    is_known = data.resolves(examples[0].shape)
    if name in selections.WITH_DATA and (not is_known or selections.involves_data(name, arguments)):
        lowering = selections.WITH_DATA[name]
    has_own_sizes = not is_known or lowering in (*selections.WITH_OWN_SIZES, *boxes.WITH_OWN_SIZES)
    shape = () if has_own_sizes else data.shape(examples[0])
    call = replace(call, shape=shape, dtype=from_torch(examples[0].dtype.to_real()))
    arguments = equal.spelt_alike(arguments, shape)
    made: Any
    if name in fourier.TABLE:
        made = fourier.TABLE[name](call, *arguments)
    elif lowering is not None and not meets_complex(node):
        made = lowering(call, *arguments)
    else:
        usual = None if node.target is torch.ops.aten.view.dtype else lowering
        made = complex_numbers.lower(name, usual, call, arguments, examples[0].is_complex())

    def conformed(example: torch.Tensor, x: Node) -> Node:
        """Equal sizes can be spelt differently, so every value takes torch's spelling."""
        x = data.fitted(call, x, example) if has_own_sizes else views.reshape(x, data.shape(example))
        return ops.stored_as(x, from_torch(example.dtype.to_real()))

    pairs = zip(made if isinstance(made, Sequence) else [made], examples, strict=False)
    return [each_node(functools.partial(conformed, example), x) for x, example in pairs]


def linked(node: Any, arguments: list[Any], data: DataSizes, scratch_bytes: int) -> list[Node]:
    examples = _examples_of(node)
    if meets_complex(node) or not all(isinstance(x, torch.Tensor) and data.resolves(x.shape) for x in examples):
        raise UnsupportedError("a linked operator gives real tensors, whose sizes follow from its inputs'")
    results = [(from_torch(x.dtype), data.shape(x)) for x in examples]
    return custom.lower(node.target.name(), node.target._schema, arguments, results, scratch_bytes)


def meets_complex(node: torch.fx.Node) -> bool:
    return any(x.is_complex() for each in (node, *node.all_input_nodes) for x in tensors_in(each.meta.get("val")))


def _examples_of(node: torch.fx.Node) -> list[Any]:
    example = node.meta["val"]
    return list(example) if isinstance(example, tuple | list) else [example]
