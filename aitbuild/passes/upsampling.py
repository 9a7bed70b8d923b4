"""On a GPU, a 3x3 convolution of an image that was doubled in size reads the small image, for 4/9 of the arithmetic.

Two of a window's three pixels along each axis are the same one, so their weights are added when they are packed.
"""

from aitbuild.ir import ops, views
from aitbuild.ir.convolution import transposed_convolution
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Convolution, Graph, Node, Slide, View, rewrite
from aitbuild.ir.index import ONE, ZERO, is_multiple
from aitbuild.ir.shapes import coords
from aitbuild.ir.static import static_nodes

_LEAST_PIXELS = 256  # of the small image; with fewer, the time goes into reading the weights, which grow


def convolve_before_upsampling(graph: Graph) -> Graph:
    static = static_nodes(graph)
    provenance: dict[Node, Node] = {}

    def convert(old: Node, node: Node) -> Node:
        op = node.op
        if not isinstance(op, Convolution) or op.is_depthwise or op.slides != (Slide(3, 1, 1, 1),) * 2:
            return node
        image, weights = node.args
        if old.args[1] not in static or node.shape[0] is not ONE or op.space != image.shape[1:3]:
            return node
        if (small := _before_doubling(image)) is None:
            return node
        planes = views.move_axis(views.reshape(small, (*small.shape[:3], small.shape[4])), -1, 1)
        result = transposed_convolution(planes, _summed_filters(weights), (Slide(4, 2, 1, 1),) * 2, op.space)
        provenance[result.base] = old
        return views.reshape(views.move_axis(result, 1, -1), node.shape)

    return rewrite(graph, convert, provenance)


def _before_doubling(image: Node) -> Node | None:
    batch, height, width, *channels = image.shape
    if not isinstance(image.op, View) or not (is_multiple(height, 2) and is_multiple(width, 2)):
        return None
    shape = (batch, height // 2, width // 2, *channels)
    sample, y, x, *rest = coords(shape)
    small = views.view(image, shape, (sample, y * 2, x * 2, *rest))
    sample, y, x, *rest = point = coords(image.shape)
    is_doubled = through_views(small, (sample, y // 2, x // 2, *rest)) is through_views(image, point)
    return small if is_doubled and (shape[1] * shape[2]).high >= _LEAST_PIXELS else None


def _summed_filters(weights: Node) -> Node:
    """Those of the equal transposed convolution: 4x4, each the sum of up to 2x2 neighbours, in the opposite order."""
    _, depth, outputs = weights.shape
    filters = views.reshape(views.transpose(weights), (1, outputs, 3, 3, depth // 9))
    filters = views.flip(views.move_axis(filters, -1, 2), (3, 4))
    corners = (
        views.pad(filters, [(ZERO, ZERO)] * 3 + [(y, ONE - y), (x, ONE - x)]) for y in (ZERO, ONE) for x in (ZERO, ONE)
    )
    return ops.pointwise(lambda a, b, c, d: a + b + c + d, *corners, dtype=weights.dtype)
