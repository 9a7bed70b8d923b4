"""What a mixture of experts needs: a count of each expert's rows, and a matmul in which each has its own weights."""

from aitbuild.formats.dtypes import INT64
from aitbuild.frontend.lowering.call import Call, Lowering, Scalar, Size, fixed
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, ZERO, Index, combine, const
from aitbuild.ir.scalar import Expr, apply, cast, from_index, where
from aitbuild.ir.shapes import coords

_MOST_TILE_ROWS = 128


def _histogram(call: Call, x: Node, bins: Size, low: Scalar, high: Scalar) -> Node:
    count, least, most = int(fixed(bins, "a number of bins")), fixed(low, "a bound"), fixed(high, "a bound")
    if least == most and count > 1:
        raise UnsupportedError("a histogram whose range follows from the data; give min and max")

    def is_in_bin(value: Expr, number: Expr) -> Expr:
        if least == most:
            return cast(apply("equal", value, value), INT64)
        place = apply("minimum", cast((value - least) * count / (most - least), INT64), count - 1)
        is_in_range = apply("bit_and", apply("less_equal", least, value), apply("less_equal", value, most))
        return cast(apply("bit_and", is_in_range, apply("equal", place, number)), INT64)

    numbers = views.reshape(_numbers(const(count)), (count, 1))
    return ops.reduce("sum", ops.pointwise(is_in_bin, views.reshape(x, (x.size,)), numbers), [1])


def _grouped_matmul(
    call: Call, x: Node, weights: Node, ends: Node | None, bias: Node | None = None, *_: object
) -> Node:
    """Each group's rows are cut into tiles of one height, and each tile is multiplied by its group's weights.

    The height follows the mean size of a group, so at most half the work is padding. A group with no rows has no tile.
    """
    if ends is None or bias is not None or (x.rank, weights.rank) != (2, 3):
        raise UnsupportedError("a grouped matmul other than [rows, K] by [groups, K, N], with offs and no bias")
    (rows, depth), (groups, columns) = x.shape, weights.shape[::2]
    height = combine("min", combine("max", rows // groups, ONE), const(_MOST_TILE_ROWS))
    most_tiles = 3 * groups.high + rows.high // _MOST_TILE_ROWS
    tiles = combine("min", combine("min", rows, (rows - groups) // height + groups), const(most_tiles))
    tall, last_row = from_index(height), from_index(rows - 1)

    ends = ops.stored_as(ends, INT64)
    starts = _shifted(ends)
    tile_ends = ops.scan("sum", ops.pointwise(lambda a, b: apply("div_floor", b - a + tall - 1, tall), starts, ends), 0)
    skipped = ops.pointwise(lambda tile, row: tile * tall - row, _shifted(tile_ends), starts)  # padding before a group

    group_of_tile = _groups_of(tiles, tile_ends)
    padded = views.reshape(_numbers(tiles * height), (tiles, height, 1))
    before = views.reshape(ops.take_along(skipped, group_of_tile, 0), (tiles, 1, 1))
    sources = ops.pointwise(lambda place, shift: apply("minimum", place - shift, last_row), padded, before)
    left = ops.gather(x, (tiles, height, depth), [sources, 2], wraps=False)
    right = ops.gather(weights, (tiles, depth, columns), [views.reshape(group_of_tile, (tiles, 1, 1)), 1, 2], False)
    products = views.reshape(ops.matmul(left, right), (tiles * height, columns))

    def place(row: Expr, shift: Expr) -> Expr:
        return apply("minimum", row + shift, from_index(tiles * height - 1))

    places = ops.pointwise(place, _numbers(rows), ops.take_along(skipped, _groups_of(rows, ends), 0))
    results = ops.gather(products, call.shape, [views.reshape(places, (rows, 1)), 1], wraps=False)
    total, numbers = views.narrow(ends, 0, groups - 1, 1), views.reshape(_numbers(rows), (rows, 1))
    return ops.pointwise(lambda y, row, end: where(apply("less", row, end), y, 0), results, numbers, total)


def _numbers(count: Index) -> Node:
    return ops.generate((count,), from_index(coords((count,))[0]), INT64)


def _shifted(ends: Node) -> Node:
    return views.pad(views.narrow(ends, 0, 0, ends.size - 1), [(ONE, ZERO)])


def _groups_of(count: Index, ends: Node) -> Node:
    """For each of `count` items, the group that has it. Those past the last end get the last group that has any."""
    total, numbers = views.narrow(ends, 0, ends.size - 1, 1), views.reshape(_numbers(count), (count, 1))

    def has_ended(number: Expr, end: Expr, last: Expr) -> Expr:
        return cast(apply("bit_and", apply("less_equal", end, number), apply("less", end, last)), INT64)

    return views.reshape(ops.reduce("sum", ops.pointwise(has_ended, numbers, ends, total), [1]), (count,))


TABLE: dict[str, Lowering] = {"histc": _histogram, "_grouped_mm": _grouped_matmul}
# transformers has its own name for the grouped matmul in the types that PyTorch's cannot trace.
ALIASES = {"transformers::grouped_mm_fallback": _grouped_matmul}
