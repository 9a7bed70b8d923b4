"""Checks that a graph is well formed. It runs after the frontend and after every pass."""

from collections.abc import Iterator

from aitbuild.ir import graph as ir
from aitbuild.ir.graph import Graph, Node
from aitbuild.ir.index import ONE, const, product, total
from aitbuild.ir.loops import carried
from aitbuild.ir.scalar import Operand, coords_of, walk
from aitbuild.ir.shapes import binding, broadcast_shape, coords
from aitbuild.ir.views import replace_axis
from aitbuild.ir.winograd import tile_windows


class MalformedGraphError(Exception):
    """A fault in aitbuild, never in the user's model."""


def verify(graph: Graph, after: str) -> None:
    for node in graph.nodes:
        for rule, holds in _rules(node):
            if not holds:
                raise MalformedGraphError(f"after {after}: {node} of {list(node.args)} breaks the rule: {rule}")


def _rules(node: Node) -> Iterator[tuple[str, bool]]:
    args, shape = node.args, node.shape
    own = binding(shape, coords(shape)).keys()
    yield "sizes depend on dims alone", not any(size.positions for size in shape)
    match op := node.op:
        case ir.Map():
            operands = [leaf for leaf in walk(op.expr) if isinstance(leaf, Operand)]
            yield "arguments have the node's shape", all(arg.shape == shape for arg in args)
            yield "operands are typed as arguments", all(x.dtype == args[x.number].dtype.arithmetic for x in operands)
            yield "the expression has the node's type", op.expr.dtype == node.dtype.arithmetic
            yield "coordinates are the node's", op.expr.coords <= own
        case ir.View():
            yield "one index for each axis", len(op.source) == args[0].rank
            yield "a view keeps the type", node.dtype == args[0].dtype
            yield "coordinates are the node's", all(coords_of(value) <= own for value in op.source + op.mask)
            yield "a mask has a fill", bool(op.mask) == (op.fill is not None)
        case ir.Concat():
            yield "lengths add up", total(arg.shape[op.axis] for arg in args) is shape[op.axis]
            yield "other sizes agree", all(replace_axis(arg.shape, op.axis, shape[op.axis]) == shape for arg in args)
            yield "types agree", all(arg.dtype.arithmetic == node.dtype.arithmetic for arg in args)
        case ir.Gather():
            yield "one entry for each axis", len(op.axes) == args[0].rank and op.axes.count(None) == len(args) - 1
            yield "indices are integers", all(arg.shape == shape and arg.dtype.kind == "int" for arg in args[1:])
        case ir.Scatter():
            base, updates, *indices = args
            yield "the base has the node's shape", base.shape == shape
            yield "types agree", base.dtype.arithmetic == updates.dtype.arithmetic == node.dtype.arithmetic
            yield "one entry for each axis", len(op.axes) == node.rank and op.axes.count(None) == len(indices)
            yield "indices are integers", all(x.shape == updates.shape and x.dtype.kind == "int" for x in indices)
        case ir.Scan() | ir.Sort() | ir.Assign() | ir.Check():
            yield "arguments have the node's shape", all(arg.shape == shape for arg in args)
        case ir.Earlier():
            yield "the first value is one step", args[0].shape == shape[1:]
        case ir.History():
            pairs = carried(node)
            yield "each next value is one step", all(x.shape[1:] == following.shape for x, following in pairs)
            yield "it is stored as in the loop", (shape, node.dtype) == (args[op.number].shape, args[op.number].dtype)
        case ir.Convolution():
            image, weights = args
            window = (tile_windows(op) if isinstance(op, ir.Winograd) else op).slides
            depth = product(const(slide.size) for slide in window) * (1 if op.is_depthwise else image.shape[-1])
            yield "one slide for each axis", len(op.slides) == len(op.space) == image.rank - 3
            yield "weights fit", weights.shape == (image.shape[-2], depth, shape[2])
            yield "one row for each pixel", shape[:2] == (image.shape[-2], image.shape[0] * product(op.space))
        case ir.Reduce():
            reduced = tuple(ONE if axis in op.axes else size for axis, size in enumerate(args[0].shape))
            yield "reduced axes have size 1", shape == reduced and op.kind in ir.REDUCTIONS
        case ir.Matmul():
            a, b = args
            yield "inner sizes agree", a.rank == b.rank and a.shape[-1] is b.shape[-2]
            yield (
                "outer sizes agree",
                shape == (*broadcast_shape([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1]),
            )
        case ir.Attention():
            query, key, value, bias = args
            yield "batches agree", all(arg.shape[:-2] == shape[:-2] for arg in args)
            yield "heads agree", query.shape[-1] is key.shape[-1] and value.shape[-1] is shape[-1]
            yield "lengths agree", bias.shape[-2:] == (query.shape[-2], key.shape[-2]) == (shape[-2], value.shape[-2])
        case _:
            yield "a leaf has no arguments", not args
