"""On a CPU, a group norm of a channels-last image keeps its statistics for each channel.

Its reductions cover the pixels and the few channels of a group, and neither of those fills a vector. So the pixels are
reduced first, across all channels. Each channel then gets its own copy of its group's result, which later loops read
without dividing by the group's size.
"""

from aitbuild.ir import ops, views
from aitbuild.ir.graph import Graph, Map, Node, Reduce, View, rewrite
from aitbuild.ir.index import ONE, ZERO, Binary, Index, product
from aitbuild.ir.shapes import Shape, coords

_MOST_CHANNELS, _LEAST_PIXELS = 128, 16  # of a group; the copies cost the square of its channels


def keep_statistics_per_channel(graph: Graph) -> Graph:
    copies: dict[Node, Node] = {}  # with one more axis, along which they are equal

    def spread(old: Node, node: Node) -> Node:
        op, sources = node.op, tuple(copies[arg] for arg in old.args if arg in copies)
        if isinstance(op, Reduce) and _covers_groups(node, op):
            by_channel = ops.reduce(op.kind, node.args[0], op.axes[:-1])
            copies[old] = _reduced_for_each_channel(op.kind, by_channel, node.shape)
            return ops.reduce(op.kind, by_channel, op.axes[-1:])
        if len(sources) < len(old.args) or len({x.shape for x in sources}) != 1:
            return node
        copy = sources[0]
        if isinstance(op, Map):
            copies[old] = Node(op, sources, copy.shape, node.dtype)
        elif isinstance(op, View) and op.inverse is not None:
            shape = (*node.shape, copy.shape[-1])
            copies[old] = views.view(
                copy, shape, (*op.source, coords(shape)[-1]), (*op.inverse, coords(copy.shape)[-1])
            )
        elif isinstance(op, View) and not op.mask and node.size.high >= copy.size.high:
            return views.view(copy, node.shape, (*op.source, _channel_in_group(node, op, copy.shape[-1])))
        return node

    return rewrite(graph, spread)


def _reduced_for_each_channel(kind: str, by_channel: Node, groups: Shape) -> Node:
    channels = by_channel.shape[-1]
    square = views.broadcast(views.reshape(by_channel, (*groups, ONE, channels)), (*groups, channels, channels))
    return views.reshape(ops.reduce(kind, square, [square.rank - 1]), (*groups, channels))


def _channel_in_group(node: Node, op: View, channels: Index) -> Index:
    """Any copy is right. This one lets neighbouring channels read neighbouring copies."""
    for atom in (atom for value in op.source for atom in value.atoms):
        if isinstance(atom, Binary) and atom.operator == "div" and atom.right is channels:
            return atom.left % channels
    return coords(node.shape)[-1] if node.shape[-1:] == (channels,) else ZERO


def _covers_groups(node: Node, op: Reduce) -> bool:
    shape, (*outer, last) = node.args[0].shape, op.axes
    if not outer or last != node.rank - 1 or not shape[last].is_const or not 1 < shape[last].high <= _MOST_CHANNELS:
        return False
    has_groups = product(shape[outer[-1] + 1 : last]) is not ONE
    return has_groups and product(shape[axis] for axis in outer).high >= max(_LEAST_PIXELS, shape[last].high)
