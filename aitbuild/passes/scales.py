"""Moves a constant factor for each channel, such as a batch norm's, from a convolution's result into its weights."""

from aitbuild.ir import ops, views
from aitbuild.ir.graph import Convolution, Graph, Node, View, rewrite, with_args
from aitbuild.ir.index import ONE
from aitbuild.ir.scalar import coords_of
from aitbuild.ir.shapes import coords
from aitbuild.ir.static import static_nodes


def fold_scales(graph: Graph) -> Graph:
    static = static_nodes(graph)

    def is_foldable(old: Node) -> bool:
        """Whether it is a convolution with constant weights and perhaps a bias, which nothing else reads."""
        if len(graph.users[old]) > 1 or old in graph.outputs:
            return False
        if isinstance(old.op, Convolution):
            return old.args[1] in static
        return (isinstance(old.op, View) or (old.op is ops.PLUS and old.args[1].base in static)) and is_foldable(
            old.args[0]
        )

    def fold(old: Node, node: Node) -> Node:
        if node.op is not ops.TIMES or old.args[1].base not in static or not is_foldable(old.args[0]):
            return node
        scaled = _scaled(*node.args)
        if scaled is None:
            return node
        provenance[_convolution_under(scaled)] = _convolution_under(old)
        return ops.stored_as(scaled, node.dtype)

    provenance: dict[Node, Node] = {}
    return rewrite(graph, fold, provenance)


def _convolution_under(x: Node) -> Node:
    return x if isinstance(x.op, Convolution) else _convolution_under(x.args[0])


def _scaled(x: Node, factor: Node) -> Node | None:
    if isinstance(x.op, Convolution):
        factor = _compact(factor)
        return with_args(x, (x.args[0], _times(x.args[1], factor))) if factor.shape[1] is ONE else None
    if isinstance(x.op, View) and x.op.inverse is not None:
        inner = _scaled(x.args[0], views.view(factor, x.args[0].shape, x.op.inverse))
        return inner and with_args(x, (inner,))
    if x.op is ops.PLUS and (inner := _scaled(x.args[0], factor)):
        return with_args(x, (inner, views.broadcast(_times(_compact(x.args[1]), _compact(factor)), x.shape)))
    return None


def _times(x: Node, factor: Node) -> Node:
    return ops.pointwise(lambda value, by: value * by, x, factor)


def _compact(x: Node) -> Node:
    """Without its broadcast, so that the pack step computes no more than it must."""
    if isinstance(x.op, View):
        used = frozenset().union(*map(coords_of, x.op.source + x.op.mask))
        for axis in [axis for axis, i in enumerate(coords(x.shape)) if not coords_of(i) & used]:
            x = views.narrow(x, axis, 0, ONE)
    return x
