"""Reading a tensor at indices that another one holds."""

from collections.abc import Sequence
from typing import Any

from aitbuild.frontend.lowering.call import Call, Lowering
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE


def _embedding(call: Call, table: Node, indices: Node, *_: Any) -> Node:
    return ops.gather(table, call.shape, [views.reshape(indices, (*indices.shape, 1)), indices.rank], wraps=False)


def _gather(call: Call, x: Node, axis: int, indices: Node, *_: Any) -> Node:
    x, indices = views.with_rank(x, max(x.rank, 1)), views.with_rank(indices, max(x.rank, 1))
    return ops.gather(x, indices.shape, [indices if i == axis % x.rank else i for i in range(x.rank)], wraps=False)


def _index_select(call: Call, x: Node, axis: int, indices: Node) -> Node:
    x = views.with_rank(x, max(x.rank, 1))
    along = views.reshape(indices, views.replace_axis((ONE,) * x.rank, axis, indices.size))
    return _gather(call, x, axis, views.broadcast(along, views.replace_axis(x.shape, axis, indices.size)))


def _index(call: Call, x: Node, indices: Sequence[Node | None]) -> Node:
    """NumPy's rule: the indexed axes' result stays in their place if they are neighbours, and else comes first."""
    chosen = {axis: tensor for axis, tensor in enumerate(indices) if tensor is not None}
    if any(tensor.dtype.kind == "bool" or tensor.dtype.size == 1 for tensor in chosen.values()):
        raise UnsupportedError("indexing with a mask, whose result's size depends on the data")
    first = min(chosen) if max(chosen) - min(chosen) < len(chosen) else 0
    rank, width = len(call.shape), max(tensor.rank for tensor in chosen.values())
    others = iter([*range(first), *range(first + width, rank)])
    trailing = (ONE,) * (rank - first - width)
    axes = [
        views.reshape(chosen[axis], chosen[axis].shape + trailing) if axis in chosen else next(others)
        for axis in range(x.rank)
    ]
    return ops.gather(x, call.shape, axes, wraps=True)


TABLE: dict[str, Lowering] = {
    "embedding": _embedding,
    "gather": _gather,
    "index_select": _index_select,
    "index": _index,
}
