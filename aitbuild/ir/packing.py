"""Runs a recipe on the weights. Large constants are computed in blocks, on all cores and in little memory."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import numpy as np

from aitbuild.formats.arrays import Array, MappedArrays
from aitbuild.ir import serial, views
from aitbuild.ir.graph import Graph, Map, Node, View, Weight, ancestors
from aitbuild.ir.index import index
from aitbuild.ir.interpreter import evaluate, evaluate_unrounded
from aitbuild.ir.scalar import Operand, walk
from aitbuild.support.errors import Error
from aitbuild.support.threads import in_order

_BLOCK_ELEMENTS = 1 << 21


def recipe_to_json(recipe: Graph, offsets: Sequence[int]) -> str:
    return json.dumps({"offsets": offsets, "graph": serial.encode(Graph(recipe.outputs, {}))})


class Packing:
    def __init__(self, recipe_json: str, weights: MappedArrays) -> None:
        data = json.loads(recipe_json)
        self._offsets: list[int] = data["offsets"]
        self._constants = serial.decode(data["graph"]).outputs
        self._weights = weights
        self.size = self._offsets[-1]

    def pieces(self) -> Iterator[memoryview]:
        """The packed weights, from the first byte to the last."""
        return (block.data for block in in_order(self._tasks()))

    def _tasks(self) -> Iterator[Callable[[], Array]]:
        """A constant's sources are begun one constant early, so that the cores do not all wait for them."""
        waiting: list[Callable[[], Array]] = []
        for constant, start, end in zip(self._constants, self._offsets, self._offsets[1:], strict=False):
            source, blocks = _Sources(self._leaf), list(_blocks(constant))
            yield from (partial(source.prepare, node) for node in blocks[0][1])
            yield from waiting
            waiting = [partial(self._compute, constant, block, sources, source) for block, sources in blocks]
            if padding := end - start - int(constant.size) * constant.dtype.size:
                waiting.append(partial(np.zeros, padding, np.uint8))
        yield from waiting

    def _compute(self, constant: Node, block: Node, sources: set[Node], source: "_Sources") -> Array:
        try:
            [value] = evaluate([block], self._leaf, known={node: source.value(node) for node in sources})
        except OverflowError:
            raise _overflow_in(constant) from None
        return np.ravel(value.view(f"u{value.itemsize}")).view(np.uint8)  # NumPy copies its own types fastest

    def _leaf(self, node: Node) -> Array:
        assert isinstance(node.op, Weight)
        return self._weights[node.op.name]


class _Sources:
    """The tensors that one constant's blocks are cut from. Each is computed once."""

    def __init__(self, leaf: Callable[[Node], Array]) -> None:
        self._leaf = leaf
        self._values: dict[Node, Array] = {}
        self._lock = threading.Lock()

    def prepare(self, node: Node) -> Array:
        """As a task, which adds no bytes to the packed weights."""
        self.value(node)
        return np.empty(0, np.uint8)

    def value(self, node: Node) -> Array:
        with self._lock:
            if node not in self._values:
                self._values[node] = np.ascontiguousarray(evaluate_unrounded([node], self._leaf)[0])
            return self._values[node]


def _blocks(constant: Node) -> Iterator[tuple[Node, set[Node]]]:
    """Runs of the first axis that is longer than 1, each with the tensors that it is cut from."""
    axis = next((axis for axis, size in enumerate(constant.shape) if int(size) > 1), None)
    if axis is None or int(constant.size) <= _BLOCK_ELEMENTS:
        yield constant, set()
        return
    length = int(constant.shape[axis])
    step = max(_BLOCK_ELEMENTS * length // int(constant.size), 1)
    for start in range(0, length, step):
        yield _cut(constant, axis, start, min(step, length - start))


def _cut(constant: Node, axis: int, start: int, length: int) -> tuple[Node, set[Node]]:
    sources = set()

    @cache
    def part_of(node: Node) -> Node:
        if not isinstance(node.op, Map) or any(expr.indices for expr in walk(node.op.expr)):
            part = views.narrow(node, axis, start, length)
            sources.add(part.args[0] if isinstance(part.op, View) else part)
            return part
        if isinstance(node.op.expr, Operand) and node.args[node.op.expr.number].dtype == node.dtype:
            return part_of(node.args[node.op.expr.number])  # a plain copy, which need not be widened
        shape = views.replace_axis(node.shape, axis, index(length))
        return Node(node.op, tuple(map(part_of, node.args)), shape, node.dtype)

    return part_of(constant), sources


def _overflow_in(constant: Node) -> Error:
    names = [x.op.name.removeprefix("model.") for x in ancestors([constant]) if isinstance(x.op, Weight)]
    made_from = f" made from {', '.join(names[:4])}" if names else ""
    return Error(
        f"a constant{made_from} is too large for float16; "
        "list the module that uses it under options.keep_float32, or use precision: bfloat16"
    )
