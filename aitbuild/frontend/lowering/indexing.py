"""Reading a tensor at indices that another one holds."""

from collections.abc import Sequence
from typing import Any

from aitbuild.frontend.lowering.call import Call, Lowering, Size, with_axis
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE
from aitbuild.ir.scalar import apply, from_index
from aitbuild.ir.shapes import Shape, broadcast_shape, coords


def embedding(table: Node, indices: Node) -> Node:
    shape = (*indices.shape, table.shape[1])
    return ops.gather(table, shape, [views.reshape(indices, (*indices.shape, 1)), indices.rank], wraps=False)


def is_mask(indices: Node) -> bool:
    return indices.dtype.name in ("bool", "uint8")


def along(indices: Node, x: Node, axis: int) -> Node:
    """A vector of indices, repeated over the other axes of `x`."""
    column = views.reshape(indices, views.replace_axis((ONE,) * x.rank, axis, indices.size))
    return views.broadcast(column, views.replace_axis(x.shape, axis, indices.size))


def indexed(x: Node, indices: Sequence[Node | None]) -> tuple[Shape, list[int | Node]]:
    """The shape of `x[indices]`, and for each axis of `x` the axis of that which it follows, or its indices.

    NumPy's rule: the indexed axes' result stays in their place if they are neighbours, and else comes first.
    """
    chosen = {axis: tensor for axis, tensor in enumerate(indices) if tensor is not None}
    first = min(chosen) if max(chosen) - min(chosen) < len(chosen) else 0
    common = broadcast_shape([tensor.shape for tensor in chosen.values()])
    kept = [size for axis, size in enumerate(x.shape) if axis not in chosen]
    shape = (*kept[:first], *common, *kept[first:])
    others = iter([*range(first), *range(first + len(common), len(shape))])
    trailing = (ONE,) * len(kept[first:])
    return shape, [
        views.reshape(chosen[axis], chosen[axis].shape + trailing) if axis in chosen else next(others)
        for axis in range(x.rank)
    ]


def _gather(call: Call, x: Node, dim: int, indices: Node, *_: Any) -> Node:
    x, axis = with_axis(x, dim)
    return ops.take_along(x, views.with_rank(indices, x.rank), axis)


def _index_select(call: Call, x: Node, dim: int, indices: Node) -> Node:
    x, axis = with_axis(x, dim)
    return ops.take_along(x, along(indices, x, axis), axis)


def _index(call: Call, x: Node, indices: Sequence[Node | None]) -> Node:
    return ops.gather(x, *indexed(x, indices), wraps=True)


def _one_hot(call: Call, x: Node, _: Size) -> Node:
    classes = from_index(call.shape[-1])
    is_class = ops.pointwise(lambda v: apply("bit_and", apply("less_equal", 0, v), apply("less", v, classes)), x)
    call.require(is_class, "a class given to one_hot is negative, or not less than num_classes")
    numbers = ops.generate(call.shape[-1:], from_index(coords(call.shape[-1:])[0]), x.dtype)
    column = views.reshape(x, (*x.shape, ONE))
    return ops.pointwise(lambda value, number: apply("equal", value, number), column, numbers, dtype=call.dtype)


TABLE: dict[str, Lowering] = {
    "one_hot": _one_hot,
    "embedding": lambda call, table, indices, *_: embedding(table, indices),
    "gather": _gather,
    "index_select": _index_select,
    **dict.fromkeys(("index", "_unsafe_index"), _index),
    "take": lambda call, x, indices: _index(call, views.reshape(x, [x.size]), [indices]),
}
