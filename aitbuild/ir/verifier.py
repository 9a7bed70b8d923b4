"""Checks that a graph is well formed. It runs after the frontend and after every pass."""

from collections.abc import Iterable, Iterator

from aitbuild.formats.dtypes import FLOAT32
from aitbuild.ir import graph as ir
from aitbuild.ir.choosing import with_gathers
from aitbuild.ir.graph import Graph, Node
from aitbuild.ir.index import ONE, ceil_div, const, product, total
from aitbuild.ir.loops import Parts, regions_around
from aitbuild.ir.sampling import SETTINGS
from aitbuild.ir.scalar import Operand, coords_of, walk
from aitbuild.ir.shapes import binding, broadcast_shape, coords
from aitbuild.ir.views import replace_axis


class MalformedGraphError(Exception):
    """A fault in aitbuild, never in the user's model."""


def verify(graph: Graph, after: str) -> None:
    verify_nodes(graph.nodes, after)
    for node in graph.outputs:
        if node.region is not None:
            raise MalformedGraphError(f"after {after}: the output {node} lies inside a loop")


def verify_nodes(nodes: Iterable[Node], after: str) -> None:
    for node in nodes:
        for rule, holds in _rules(node):
            if not holds:
                raise MalformedGraphError(f"after {after}: {node} of {list(node.args)} breaks the rule: {rule}")


def _rules(node: Node) -> Iterator[tuple[str, bool]]:
    args, shape = node.args, node.shape
    own = binding(shape, coords(shape)).keys()
    yield "sizes depend on dims alone", not any(size.positions for size in shape)
    in_scope = node.op.region.chain if isinstance(node.op, ir.Loop) else regions_around(node)
    used = (*node.op.regions, *(arg.region for arg in args if arg.region))
    yield "a value leaves a loop only as its result", all(region in in_scope for region in used)
    reads_loop = any(isinstance(arg.op, ir.Loop) for arg in args)
    yield "a loop is read by its results alone", reads_loop == isinstance(node.op, ir.Final | ir.Stacked)
    match op := node.op:
        case _ if node.choices:
            yield "each batch has a choice", node.choices.shape == shape[:-2] and node.choices.dtype.kind == "int"
            yield from _rules(with_gathers(node))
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
        case ir.Sample():
            logits, settings, keys = args
            yield "each row has its settings", settings.shape == (logits.shape[0], const(SETTINGS))
            yield "each row has a key and a token", keys.shape == shape == (logits.shape[0], ONE)
        case ir.Suppress():
            boxes, labels, threshold, count = args
            yield "each box has four sides and a group", boxes.shape == (*shape, const(4)) and labels.shape == shape
            yield "the threshold and the count are numbers", threshold.shape == count.shape == ()
        case ir.Custom():
            yield "it has its operands, and is a vector", len(args) == len(op.operands) and node.rank == 1
        case ir.Carried():
            yield "the first value has the node's shape", args[0].shape == shape
            yield "the first value comes from outside the loop", args[0].region is not op.region
        case ir.Loop():
            parts = Parts.of(node)
            listed = [x.op for x in parts.carried]
            yield "it lists its carried values", listed == [ir.Carried(op.region, n) for n in range(op.carried)]
            yield "a step keeps their shapes", [x.shape for x in parts.carried] == [x.shape for x in parts.following]
        case ir.Final():
            carried = Parts.of(args[0]).carried[op.number]
            yield "it is stored as in the loop", (shape, node.dtype) == (carried.shape, carried.dtype)
        case ir.Stacked():
            parts = Parts.of(args[0])
            yield "it has every step", shape == (parts.region.steps, *parts.collected[op.number].shape)
        case ir.Convolution():
            image, weights = args
            depth = (ONE if op.is_depthwise else image.shape[-1]) * op.terms
            yield "one slide for each axis", len(op.slides) == len(op.space) == image.rank - 3
            yield "weights fit", weights.shape == (image.shape[-2], depth, shape[2])
            yield "one row for each pixel", shape[:2] == (image.shape[-2], image.shape[0] * product(op.space))
        case ir.Reduce():
            reduced = tuple(ONE if axis in op.axes else size for axis, size in enumerate(args[0].shape))
            yield "reduced axes have size 1", shape == reduced and op.kind in ir.REDUCTIONS
        case ir.Pieces():
            yield "pieces are float32, of a known reduction", node.dtype == FLOAT32 and op.kind in ir.REDUCTIONS
        case ir.Matmul():
            a, b = args
            yield "inner sizes agree", a.rank == b.rank and a.shape[-1] is b.shape[-2]
            yield (
                "outer sizes agree",
                shape == (*broadcast_shape([a.shape[:-2], b.shape[:-2]]), a.shape[-2], b.shape[-1]),
            )
        case ir.Dequantise():
            codes, *per_group = args
            groups = ceil_div(shape[1], op.coding.group) if op.coding.group else ONE
            yield "codes have the node's shape", codes.shape == shape and codes.dtype.size == 1
            yield (
                "each group has a scale",
                [x.shape for x in per_group] == [(shape[0], groups)] * (1 + op.coding.has_zeros),
            )
        case ir.PackedMatmul():
            yield "it has its operands", len(args) == len(op.operands) and all(arg.rank == 2 for arg in args)
            yield "outer sizes agree", all(shape == (args[0].shape[0], arg.shape[1]) for arg in args[1:])
        case ir.Attention():
            query, key, value, bias = args
            yield "batches agree", all(arg.shape[:-2] == shape[:-2] for arg in args)
            yield "heads agree", query.shape[-1] is key.shape[-1] and value.shape[-1] is shape[-1]
            yield "lengths agree", bias.shape[-2:] == (query.shape[-2], key.shape[-2]) == (shape[-2], value.shape[-2])
        case _:
            yield "a leaf has no arguments", not args
