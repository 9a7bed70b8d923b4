"""Matmuls and attention that pick each batch's matrices from a table, as with experts' weights or a sequence's cache.

Such an anchor has one argument after its operands, the choices, with an integer for each batch. An operand that is a
table has a further first axis, which they index. The kernel then reads the chosen matrices where they lie.
"""

from collections.abc import Collection

from aitbuild.formats.dtypes import INT64
from aitbuild.ir import ops, views
from aitbuild.ir.graph import Gather, Node, View
from aitbuild.ir.index import ONE, ZERO, Index
from aitbuild.ir.scalar import from_index
from aitbuild.ir.shapes import Point, at, coords, flatten


def choosing(anchor: Node, names: Collection[str]) -> Node | None:
    """The same anchor with tables for those operands, or None unless each gathers whole matrices in one way."""
    found = {name: _table_and_choices(anchor.operand(name), anchor) for name in names}
    pairs = {name: pair for name, pair in found.items() if pair is not None}
    if len(pairs) < len(found) or len({_identity(choices) for _, choices in pairs.values()}) != 1:
        return None
    operands = (pairs[name][0] if name in pairs else anchor.operand(name) for name in anchor.op.operands)
    return Node(anchor.op, (*operands, next(iter(pairs.values()))[1]), anchor.shape, anchor.dtype)


def with_gathers(anchor: Node) -> Node:
    """What a choosing anchor means."""
    *operands, choices = anchor.args

    def gathered(table: Node) -> Node:
        shape = (*anchor.shape[:-2], *table.shape[-2:])
        whole = views.broadcast(table, (table.shape[0], *shape))
        return ops.gather(whole, shape, [views.reshape(choices, (*choices.shape, 1, 1)), *range(len(shape))], False)

    plain = tuple(gathered(x) if x.rank > anchor.rank else x for x in operands)
    return Node(anchor.op, plain, anchor.shape, anchor.dtype)


def _table_and_choices(operand: Node, anchor: Node) -> tuple[Node, Node] | None:
    gather, point = _under_view(operand, coords(operand.shape))
    if not isinstance(gather.op, Gather) or gather.op.axes[0] is not None or len(gather.args) != 2:
        return None
    source, (indices, place) = gather.args[0], _under_view(gather.args[1], point)
    within_matrix = {atom for position in coords(operand.shape)[-2:] for atom in position.atoms}
    if within_matrix.intersection(flatten(place, indices.shape).atoms):
        return None

    # The table is not repeated along the batch axes on which its elements do not depend.
    rest = tuple(point[axis] for axis in gather.op.axes if axis is not None)
    used = {atom for position in rest for atom in position.atoms}
    batch_axes = zip(operand.shape[:-2], coords(operand.shape), strict=False)
    batch = (size if used.intersection(position.atoms) else ONE for size, position in batch_axes)
    shape = (source.shape[0], *batch, *operand.shape[-2:])
    first, *own = coords(shape)
    table = views.view(source, shape, (first, *at(rest, operand.shape, tuple(own))))

    corner = (*coords(operand.shape[:-2]), ZERO, ZERO)
    checked = _checked(indices, source.shape[0], gather.op.wraps)
    choices = views.view(checked, operand.shape[:-2], at(place, operand.shape, corner))
    return table, views.broadcast(choices, anchor.shape[:-2])


def _under_view(node: Node, point: Point) -> tuple[Node, Point]:
    if isinstance(node.op, View) and not node.op.mask:
        return node.args[0], at(node.op.source, node.shape, point)
    return node, point


def _checked(indices: Node, count: Index, wraps: bool) -> Node:
    """The indices, with negative ones counted from the end."""
    numbers = ops.generate((count,), from_index(coords((count,))[0]), INT64)
    return ops.gather(numbers, indices.shape, [indices], wraps)


def _identity(choices: Node) -> tuple[object, ...]:
    checked = choices.base
    return choices.op, checked.op, checked.args[0].shape, checked.args[1]
