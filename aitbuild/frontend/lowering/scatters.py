"""Writing to a tensor at indices that another one holds, and embedding bags."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from aitbuild.formats.dtypes import BOOL, FLOAT64, INT64
from aitbuild.frontend.lowering.call import Call, Lowering, Value, fixed, with_axis
from aitbuild.frontend.lowering.indexing import along, embedding, indexed, is_mask
from aitbuild.frontend.lowering.searching import search
from aitbuild.ir import ops, views
from aitbuild.ir.elements import element, load
from aitbuild.ir.graph import Map, Node
from aitbuild.ir.index import ONE, ZERO, Index, product
from aitbuild.ir.scalar import Expr, apply, cast, constant, from_index, where
from aitbuild.ir.shapes import Shape, coords

Axes = Sequence[int | Node]

_KINDS = {"set": "set", "add": "sum", "sum": "sum", "mean": "sum", "multiply": "prod", "prod": "prod"}
_KINDS |= {"amax": "max", "amin": "min"}
_BAG_MODES = ("sum", "mean", "amax")


def _counts(shape: Shape, updates: Shape, axes: Axes, start: int = 0) -> Node:
    ones = ops.generate(updates, constant(1, INT64), INT64)
    return ops.scatter("sum", ops.generate(shape, constant(start, INT64), INT64), ones, axes, wraps=False)


def _divided(call: Call, sums: Node, counts: Node) -> Node:
    primitive = "div" if call.dtype.kind == "float" else "div_floor"
    return call.map(lambda total, count: apply(primitive, total, apply("maximum", count, 1)), sums, counts)


def _scatter(call: Call, x: Node, dim: int, indices: Node, source: Value, how: str = "set", own: bool = True) -> Node:
    """`own` says whether an element that is updated takes part in its reduction."""
    if indices.size is ZERO:
        return x
    x, axis = with_axis(x, dim)
    indices = views.with_rank(indices, x.rank)
    if isinstance(source, Node) and source.rank:
        source = views.view(source, indices.shape, coords(indices.shape))
    axes = [indices if i == axis else i for i in range(x.rank)]
    if not own:
        x = ops.scatter("set", x, call.full(indices.shape, call.dtype.identity(_KINDS[how])), axes, wraps=False)
    result = ops.scatter(_KINDS[how], x, call.full(indices.shape, source), axes, wraps=False)
    return _divided(call, result, _counts(x.shape, indices.shape, axes, int(own))) if how == "mean" else result


def _at_indices(call: Call, x: Node, dim: int, indices: Node, source: Value, *how: Any) -> Node:
    x, axis = with_axis(x, dim)
    return _scatter(call, x, axis, along(indices, x, axis), source, *how)


def _index_add(call: Call, x: Node, dim: int, indices: Node, source: Node, alpha: Value) -> Node:
    return _at_indices(call, x, dim, indices, call.map(Expr.__mul__, source, alpha), "sum")


def _index_fill(call: Call, x: Node, dim: int, indices: Node, value: Value) -> Node:
    """Unlike its relatives, it counts a negative index from the end."""
    x, axis = with_axis(x, dim)
    places = along(indices, x, axis)
    axes = [places if i == axis else i for i in range(x.rank)]
    return ops.scatter("set", x, call.full(places.shape, value), axes, wraps=True)


def _max_unpool(call: Call, x: Node, indices: Node, size: Sequence[Any], *_: Any) -> Node:
    """An index counts within its own image, and must not reach into the next."""
    kept = x.shape[: x.rank - len(size)]
    values, places = (views.reshape(part, (*kept, product(x.shape[len(kept) :]))) for part in (x, indices))
    zeros = call.full((*kept, product(call.shape[len(kept) :])), 0)
    return ops.scatter("set", zeros, values, [*range(len(kept)), places], wraps=False)


def index_put(call: Call, x: Node, indices: Sequence[Node | None], values: Node, adds: bool) -> Node:
    given = [(axis, tensor) for axis, tensor in enumerate(indices) if tensor is not None]
    if len(given) == 1 and is_mask(given[0][1]):
        return _put_where(call, x, *given[0], values, adds)
    shape, axes = indexed(x, indices)
    updates = call.full(shape, views.reshape(values, values.shape[max(values.rank - len(shape), 0) :]))
    return ops.scatter("sum" if adds else "set", x, updates, axes, wraps=True)


def _put_where(call: Call, x: Node, axis: int, mask: Node, values: Node, adds: bool, repeats: bool = True) -> Node:
    """With the mask's axes as one, each true element takes the next of the values along it."""
    shape = (*x.shape[:axis], mask.size, *x.shape[axis + mask.rank :])
    flags = ops.pointwise(
        lambda flag: cast(flag, BOOL), views.reshape(mask, (mask.size, *[1] * len(shape[axis + 1 :])))
    )
    values = views.with_rank(values, len(shape))
    if (count := values.shape[axis]) is not ONE or not repeats:
        so_far = ops.scan("sum", ops.pointwise(lambda flag: cast(flag, INT64), flags), 0)
        if mask.size is not ZERO:
            _require_a_value_for_each(call, views.narrow(so_far, 0, mask.size - 1, 1), count, allows_spares=not repeats)
        if count is ZERO:
            return x
        numbers = ops.pointwise(
            lambda flag, total: where(flag, apply("minimum", total, from_index(count)) - 1, 0), flags, so_far
        )
        every = views.broadcast(values, views.replace_axis(shape, axis, count))
        values = ops.take_along(every, views.broadcast(numbers, shape), axis)

    def put(flag: Expr, new: Expr, old: Expr) -> Expr:
        return where(flag, old + new if adds else new, old)

    return call.map(put, flags, values, views.reshape(x, shape), types=[BOOL, call.dtype, call.dtype])


def _require_a_value_for_each(call: Call, trues: Node, count: Index, allows_spares: bool) -> None:
    relation, problem = ("less_equal", "fewer than") if allows_spares else ("equal", "not as many as")
    is_valid = ops.pointwise(lambda total: apply(relation, total, from_index(count)), trues)
    call.require(is_valid, f"the values written through a mask are {problem} its true elements")


def _masked_scatter(call: Call, x: Node, mask: Node, source: Node) -> Node:
    x, mask = views.broadcast(x, call.shape), views.broadcast(mask, call.shape)
    return _put_where(call, x, 0, mask, views.reshape(source, [source.size]), adds=False, repeats=False)


def _put(call: Call, x: Node, indices: Node, source: Node, adds: bool) -> Node:
    flat = [views.reshape(part, [part.size]) for part in (x, indices, source)]
    return index_put(call, flat[0], [flat[1]], flat[2], adds)


def _embedding_bag(
    call: Call,
    table: Node,
    indices: Node,
    offsets: Node,
    _scales_gradient: bool,
    mode: int,
    _is_sparse: bool,
    weights: Node | None,
    has_last_offset: bool,
    padding: int | None = None,
) -> list[Node]:
    (bags, width), how = call.shape, _BAG_MODES[mode]
    kind, skipped = _KINDS[how], -1 if padding is None else padding
    rows = embedding(table, indices)
    if weights is not None:
        rows = call.map(Expr.__mul__, rows, views.reshape(weights, (weights.size, 1)))
    counted = ops.pointwise(lambda number: apply("not_equal", cast(number, INT64), skipped), indices)
    counted = views.reshape(counted, (indices.size, 1))
    if skipped >= 0:
        rows = call.map(where, counted, rows, call.dtype.identity(kind), types=[BOOL, call.dtype, call.dtype])
    ones = ops.pointwise(lambda flag: cast(flag, INT64), counted)

    if (length := _even_length(offsets, bags, indices.size)) is not None:
        totals = views.reshape(ops.reduce(kind, views.reshape(rows, (bags, length, width)), [1]), call.shape)
        counts = ops.reduce("sum", views.reshape(ones, (bags, length)), [1])
    else:
        # Eager's float32 sums stop at the last offset. Its other kernels each treat an early one in their own way.
        is_last_the_end = has_last_offset and (how != "sum" or table.dtype == FLOAT64)
        _require_offsets(call, offsets, indices.size, is_last_the_end)
        numbers = _bag_numbers(offsets, indices.size)
        axes: Axes = [views.reshape(numbers, (indices.size, 1)), 1]
        room = offsets.size  # after a last offset, one more than the bags
        totals = ops.scatter(kind, call.full((room, width), call.dtype.identity(kind)), rows, axes, wraps=False)
        counts = ops.scatter("sum", ops.generate((room, ONE), constant(0, INT64), INT64), ones, axes, wraps=False)
        totals, counts = views.narrow(totals, 0, 0, bags), views.narrow(counts, 0, 0, bags)
    if how == "amax":
        return [call.map(lambda top, count: where(apply("less", 0, count), top, 0), totals, counts)]
    return [_divided(call, totals, counts) if how == "mean" else totals]


def _bag_numbers(offsets: Node, total: Index) -> Node:
    """Of each index: the last bag that begins at or before it."""
    places = ops.generate((total,), from_index(coords((total,))[0]), INT64)
    begun = search(Call((total,), INT64), offsets, places, False, right=True)
    return ops.copy(ops.pointwise(lambda count: count - 1, begun))


def _require_offsets(call: Call, offsets: Node, total: Index, is_last_the_end: bool) -> None:
    number = from_index(coords(offsets.shape)[0])
    previous = views.pad(offsets, [(ONE, -ONE)])

    def is_valid(offset: Expr, before: Expr) -> Expr:
        valid = where(apply("equal", number, 0), apply("equal", offset, 0), apply("less_equal", before, offset))
        fits = apply("equal" if is_last_the_end else "less_equal", cast(offset, INT64), from_index(total))
        return apply("bit_and", valid, where(apply("equal", number, from_index(offsets.size - 1)), fits, True))

    ending = "end at" if is_last_the_end else "stay within"
    message = f"an embedding bag's offsets must start at 0 and never fall, and {ending} the number of indices"
    call.require(ops.pointwise(is_valid, offsets, previous), message)


def _padded_bag(call: Call, table: Node, *arguments: Any) -> list[Node]:
    """In this overload a negative padding index counts from the end. In the others, -1 stands for none."""
    *rest, padding = arguments
    if padding is not None and padding < 0:
        padding += int(fixed(table.shape[0], "a padded table's length"))
    return _embedding_bag(call, table, *[*rest, padding])


def _even_length(offsets: Node, bags: Index, total: Index) -> Index | None:
    """The length of every bag, if the offsets are an `arange`, as torch makes them for a matrix of indices."""
    if not isinstance(offsets.op, Map) or offsets.args or bags is not offsets.size:
        return None
    length, point = total // bags, coords(offsets.shape)
    is_even = length * bags is total and element(offsets, point, load) is cast(
        from_index(point[0] * length), offsets.dtype
    )
    return length if is_even else None


_BAGS = ("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")

TABLE: dict[str, Lowering] = {
    **{f"scatter.{overload}": _scatter for overload in ("src", "value", "reduce", "value_reduce")},
    "scatter_add": partial(_scatter, how="sum"),
    "scatter_reduce.two": _scatter,
    **dict.fromkeys(("index_copy", "index_reduce"), _at_indices),
    "index_add": _index_add,
    **dict.fromkeys(("index_fill.int_Scalar", "index_fill.int_Tensor"), _index_fill),
    **dict.fromkeys(("max_unpool2d", "max_unpool3d"), _max_unpool),
    **dict.fromkeys(("index_put", "_unsafe_index_put"), index_put),
    "masked_scatter": _masked_scatter,
    "put": _put,
    **dict.fromkeys(_BAGS, _embedding_bag),
    "embedding_bag.padding_idx": _padded_bag,
}
