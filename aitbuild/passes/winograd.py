"""On a CPU, a 3x3 convolution with many channels uses Winograd's method."""

from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir.graph import Convolution, Graph, Node, rewrite
from aitbuild.ir.index import ONE
from aitbuild.ir.static import static_nodes
from aitbuild.ir.winograd import as_winograd, winograd_in_matmuls
from aitbuild.kernels.winograd import MOST_CHANNELS
from aitbuild.passes.precision import Precision

_LEAST_CHANNELS, _LEAST_SIZE = 32, 6  # below these, the transforms or the larger weights cost more than is saved


def use_winograd(graph: Graph, precision: Precision) -> Graph:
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
        image = node.args[0]
        is_wide = node.shape[0] is ONE and min(image.shape[-1].low, node.shape[-1].low) >= _LEAST_CHANNELS
        if not is_wide or min(size.high for size in op.space) < _LEAST_SIZE or image.size.low == 0:
            return node
        anchor = as_winograd(node)
        return anchor if image.shape[-1].high <= MOST_CHANNELS else winograd_in_matmuls(anchor)

    return rewrite(graph, convert)
