"""A rough measure of what one call of a graph costs, by which verification chooses its sizes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from aitbuild.ir.graph import (
    LEAVES,
    Attention,
    Convolution,
    Dequantise,
    Graph,
    Input,
    Loop,
    Matmul,
    Node,
    Region,
    View,
    Weight,
)
from aitbuild.ir.index import Atom
from aitbuild.ir.loops import regions_around

_PER_ELEMENT = 20  # writing an element to memory takes as long as this many of a matmul's operations
_LEAST_ROOM = 1 << 20
_LIKELY_STEPS = 32  # of a loop that the data ends

PERIOD = 16381  # an input that is too large to keep repeats this many elements, which is a prime


@dataclass(frozen=True)
class Work:
    operations: int
    largest_tensor: int  # in elements
    recorded_bytes: int  # of the inputs and results


def work_of(graph: Graph, dims: Mapping[Atom, int]) -> Work:
    operations = largest = 0
    for node in (node for node in graph.nodes if not isinstance(node.op, (View, Loop, Dequantise, *LEAVES))):
        elements, terms = _elements_and_terms(node, dims)
        steps = math.prod(_likely_steps(region, dims) for region in regions_around(node))
        operations += elements * (2 * terms + _PER_ELEMENT) * steps
        largest = max(largest, elements)
    ports = [*(node for node in graph.nodes if isinstance(node.op, Input)), *graph.results]
    return Work(operations, largest, sum(node.size.evaluate(dims) * node.dtype.arithmetic.size for node in ports))


def _likely_steps(region: Region, dims: Mapping[Atom, int]) -> int:
    steps: int = region.steps.evaluate(dims)
    return min(steps, _LIKELY_STEPS) if region.is_conditional else steps


def room_for_references(graph: Graph) -> int:
    """How many bytes of eager's results a prefix may keep."""
    weights = sum(int(node.size) * node.dtype.size for node in graph.nodes if isinstance(node.op, Weight))
    return max(weights // 4, _LEAST_ROOM)


def _elements_and_terms(node: Node, dims: Mapping[Atom, int]) -> tuple[int, int]:
    if isinstance(node.op, Attention):
        query, _, value, bias = node.args
        return bias.size.evaluate(dims), (query.shape[-1] + value.shape[-1]).evaluate(dims)
    terms = node.args[1].shape[-2].evaluate(dims) if isinstance(node.op, Matmul | Convolution) else 0
    return node.size.evaluate(dims), terms
