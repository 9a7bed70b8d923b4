"""On a CPU, a 3x3 convolution with many channels becomes 16 matmuls over tiles of 2x2 results: Winograd's F(2, 3).

That needs 4 multiplications for each result in place of 9. Larger tiles need fewer still, but this one only adds
and halves, so it is about as accurate as the plain sum, and a NaN reaches no result whose window lacks it.
"""

import functools
import itertools
import operator

from aitbuild.dtypes import FLOAT32
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Convolution, Graph, Node, rewrite
from aitbuild.ir.index import ONE, ZERO, Index, ceil_div, combine, const, product
from aitbuild.ir.scalar import Expr, apply, constant, from_index, where
from aitbuild.ir.shapes import as_shape, coords, flatten
from aitbuild.ir.windows import clamped
from aitbuild.manifest.target import Target
from aitbuild.passes.constants import static_nodes
from aitbuild.passes.precision import Precision

_LEAST_CHANNELS, _LEAST_SIZE = 64, 6  # below these, the transforms or the larger weights cost more than is saved


def use_winograd(graph: Graph, target: Target, precision: Precision) -> Graph:
    static = static_nodes(graph)

    def convert(old: Node, node: Node) -> Node:
        op = node.op
        if (
            not isinstance(op, Convolution)
            or old.args[1] not in static
            or precision.storage_type(old, graph) != FLOAT32
        ):
            return node
        if op.is_depthwise or [(x.size, x.stride, x.dilation) for x in op.slides] != [(3, 1, 1)] * 2:
            return node
        image, weights = node.args
        is_wide = node.shape[0] is ONE and min(image.shape[-1].low, node.shape[-1].low) >= _LEAST_CHANNELS
        if not is_wide or min(size.high for size in op.space) < _LEAST_SIZE or image.size.low == 0:
            return node
        products = ops.matmul(_transformed_image(image, op), _transformed_weights(weights))
        return views.reshape(ops.stored_as(_results(products, image.shape[0], op), node.dtype), node.shape)

    return rewrite(graph, convert) if target.kind == "cpu" else graph


def _transformed_weights(weights: Node) -> Node:
    """[16, channels, outputs]. Along each axis: g0, (g0 + g1 + g2) / 2, (g1 - g0 - g2) / 2 and g2."""
    x = views.reshape(ops.stored_as(weights, FLOAT32), (3, 3, weights.shape[1] // 9, weights.shape[2]))
    for axis in (0, 1):
        taps = [views.narrow(x, axis, tap, 1) for tap in range(3)]
        total = ops.pointwise(lambda a, b, c: (b + (a + c)) * 0.5, *taps)
        alternating = ops.pointwise(lambda a, b, c: (b - (a + c)) * 0.5, *taps)
        x = ops.concat([taps[0], total, alternating, taps[2]], axis)
    return views.reshape(x, (16, *x.shape[2:]))


def _transformed_image(image: Node, op: Convolution) -> Node:
    """[16, tiles, channels]. Along each axis of a tile's four pixels: d0 - d2, d1 + d2, d1 - d2 and d1 - d3."""
    batch, *extents, _, channels = image.shape
    shape = as_shape((4, 4, batch, *(ceil_div(size, 2) for size in op.space), channels))
    *parts, sample, down, across, channel = coords(shape)
    terms = [
        [
            (tile * 2 + combine("min", part, ONE) - slide.padding, constant(1, FLOAT32)),
            (tile * 2 + combine("max", part, const(2)) - slide.padding, _sign(part, positive=1)),
        ]
        for part, tile, slide in zip(parts, (down, across), op.slides, strict=True)
    ]
    pixels, factors = [], []
    for pair in itertools.product(*terms):
        places, inside = clamped([place for place, _ in pair], extents, extents)
        pixels.append(views.view(image, shape, (sample, *places, ZERO, channel)))
        factors.append((inside, pair[0][1] * pair[1][1]))

    def combined(*values: Expr) -> Expr:
        signed = (where(inside, x, 0) * sign for x, (inside, sign) in zip(values, factors, strict=True))
        return functools.reduce(operator.add, signed)

    return views.reshape(ops.pointwise(combined, *pixels), (16, product(shape[2:5]), channels))


def _results(products: Node, batch: Index, op: Convolution) -> Node:
    """[batch, height, width, outputs]. Along each axis of a tile: m1 + m2 + m0, and m1 - m2 - m3."""
    shape = (batch, *op.space, products.shape[-1])
    sample, *pixel, output = coords(shape)
    tile = flatten((sample, *(i // 2 for i in pixel)), (batch, *(ceil_div(size, 2) for size in op.space)))
    rows, columns = ((ONE, const(2), i % 2 * 3) for i in pixel)
    parts = [views.view(products, shape, (row * 4 + column, tile, output)) for row in rows for column in columns]

    def along(i: Index, middle: Expr, second: Expr, outer: Expr) -> Expr:
        return middle + (second + outer) * _sign(i % 2, positive=0)

    return ops.pointwise(lambda *m: along(pixel[0], *(along(pixel[1], *m[n : n + 3]) for n in (0, 3, 6))), *parts)


def _sign(value: Index, positive: int) -> Expr:
    return where(apply("equal", from_index(value), positive), constant(1, FLOAT32), -1)
