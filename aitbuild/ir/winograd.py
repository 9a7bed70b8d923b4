"""Winograd's F(2, 3): a 3x3 convolution as 16 matmuls over tiles of 2x2 results.

That needs 4 multiplications for each result in place of 9. Larger tiles need fewer still, but this one only adds
and halves, so it is about as accurate as the plain sum, and a NaN reaches no result whose window lacks it.
"""

import functools
import itertools
import operator

from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Convolution, Node, Slide
from aitbuild.ir.index import ONE, ZERO, Index, ceil_div, combine, const, product
from aitbuild.ir.scalar import Expr, apply, constant, from_index, where
from aitbuild.ir.shapes import as_shape, coords, flatten
from aitbuild.ir.windows import clamped


class Winograd(Convolution):
    """A plain 3x3 convolution whose weights are 16 terms in place of 9 taps."""

    @property
    def terms(self) -> int:
        return 16


def as_winograd(node: Node) -> Node:
    op, (image, weights) = node.op, node.args
    assert isinstance(op, Convolution)
    return Node(Winograd(op.slides, op.space, False), (image, _transformed_weights(weights)), node.shape, node.dtype)


def winograd_in_matmuls(node: Node) -> Node:
    op, (image, weights) = node.op, node.args
    assert isinstance(op, Winograd)
    terms = views.reshape(weights, (16, image.shape[-1], node.shape[-1]))
    products = ops.matmul(_transformed_image(image, op), terms)
    return views.reshape(ops.stored_as(_results(products, image.shape[0], op), node.dtype), node.shape)


def tile_windows(op: Convolution) -> Convolution:
    """The convolution whose patches are the 4x4 pixels under each tile."""
    slides = tuple(Slide(4, 2, slide.padding, 1) for slide in op.slides)
    return Convolution(slides, tuple(ceil_div(size, 2) for size in op.space), False)


def _transformed_weights(weights: Node) -> Node:
    """[1, 16 * channels, outputs]. Along each axis: g0, (g0 + g1 + g2) / 2, (g1 - g0 - g2) / 2 and g2."""
    x = views.reshape(ops.stored_as(weights, FLOAT32), (3, 3, weights.shape[1] // 9, weights.shape[2]))
    for axis in (0, 1):
        taps = [views.narrow(x, axis, tap, 1) for tap in range(3)]
        total = ops.pointwise(lambda a, b, c: (b + (a + c)) * 0.5, *taps)
        alternating = ops.pointwise(lambda a, b, c: (b - (a + c)) * 0.5, *taps)
        x = ops.concat([taps[0], total, alternating, taps[2]], axis)
    return views.reshape(x, (1, x.shape[2] * 16, x.shape[3]))


def _transformed_image(image: Node, op: Convolution) -> Node:
    """[16, tiles, channels]. Along each axis of a tile's four pixels: d0 - d2, d1 + d2, d1 - d2 and d1 - d3."""
    batch, *extents, _, channels = image.shape
    shape = as_shape((4, 4, batch, *tile_windows(op).space, channels))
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
    tile = flatten((sample, *(i // 2 for i in pixel)), (batch, *tile_windows(op).space))
    rows, columns = ((ONE, const(2), i % 2 * 3) for i in pixel)
    parts = [views.view(products, shape, (row * 4 + column, tile, output)) for row in rows for column in columns]

    def along(i: Index, middle: Expr, second: Expr, outer: Expr) -> Expr:
        return middle + (second + outer) * _sign(i % 2, positive=0)

    return ops.pointwise(lambda *m: along(pixel[0], *(along(pixel[1], *m[n : n + 3]) for n in (0, 3, 6))), *parts)


def _sign(value: Index, positive: int) -> Expr:
    return where(apply("equal", from_index(value), positive), constant(1, FLOAT32), -1)
