"""Moves a factor for each sample and channel, as squeeze-and-excitation has, from a matmul's rows into its weights.

Each sample then has weights of its own. Scaling those is less work than scaling its pixels, if it has many.
"""

from aitbuild.formats.dtypes import FLOAT16, FLOAT32
from aitbuild.ir import ops, views
from aitbuild.ir.access import as_rows
from aitbuild.ir.bounds import bounds_of
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Graph, Matmul, Node, View, ancestors, rewrite, with_args
from aitbuild.ir.index import ONE, ZERO, product
from aitbuild.ir.quantised import Quantised
from aitbuild.ir.scalar import apply, coords_of
from aitbuild.ir.shapes import coords
from aitbuild.ir.static import static_nodes
from aitbuild.kernels.common.capabilities import Capabilities

_LEAST_PIXELS = 256  # of a sample; fewer would leave much of its last tile empty
_PIXELS_PER_COLUMN = 4  # the fewest that repay writing the weights
_LEAST_PEAK, _GREATEST_PEAK = 1e-30, 1e38
_SCALED_PEAK, _GREATEST_GATE = 16384.0, 3.0  # whose product float16 holds


def fold_gates(graph: Graph, machine: Capabilities) -> Graph:
    static = static_nodes(graph)

    def is_gated(matmul: Node) -> bool:
        """Whether constant weights meet a product that nothing else reads."""
        a, b = matmul.args
        if a.base.op is not ops.TIMES:
            return False
        is_private = list(graph.readers(a.base)) == [matmul] and all(x.base is not a.base for x in graph.outputs)
        has_plain_weights = b in static and not Quantised.under(b)
        return a not in static and is_private and has_plain_weights

    def fold(old: Node, node: Node) -> Node:
        if not isinstance(old.op, Matmul) or old.rank != 2 or old.choices or not is_gated(old):
            return node
        factors = node.operand("a").base.args
        for x, gate in (factors, factors[::-1]):
            if by_sample := _by_sample(node, x, gate, machine):
                return views.reshape(_multiplied(*by_sample, node, machine), node.shape)
        return node

    return rewrite(graph, fold)


def _by_sample(matmul: Node, x: Node, gate: Node, machine: Capabilities) -> tuple[Node, Node] | None:
    """As [samples, pixels, depth] and [samples, depth, 1], if the gate is worth moving."""
    a, (rows, columns) = matmul.operand("a"), matmul.shape
    depth = a.shape[1]
    samples = gate.base.size // depth
    followed = through_views(gate, coords(gate.shape)).coords
    pixels = product(
        size for size, i in zip(gate.shape, coords(gate.shape), strict=True) if not coords_of(i) & followed
    )
    has_many_pixels = pixels.low >= max(_LEAST_PIXELS, _PIXELS_PER_COLUMN * int(columns))
    if not has_many_pixels or samples * pixels is not rows or {x.dtype, gate.dtype} != {matmul.dtype}:
        return None
    if matmul.dtype.name == FLOAT16.name and max(map(abs, bounds_of(gate))) > _GREATEST_GATE:
        return None
    if x.base not in ancestors([gate]):
        return None  # it is then ready in time for the kernel that computes `x`
    image, gates = (views.reshape(_viewed_as(a, y), (samples, pixels, depth)) for y in (x, gate))
    sample, _, channel = point = coords(image.shape)
    is_same_for_all_pixels = through_views(gates, point) is through_views(gates, (sample, ZERO, channel))
    if not is_same_for_all_pixels or not as_rows(image, machine.unit(matmul.dtype).row_alignment):
        return None
    return image, views.transpose(views.narrow(gates, 1, 0, ONE))


def _viewed_as(a: Node, base: Node) -> Node:
    """The views that lead to `a`, of another tensor."""
    return with_args(a, (_viewed_as(a.args[0], base),)) if isinstance(a.op, View) else base


def _multiplied(image: Node, gates: Node, matmul: Node, machine: Capabilities) -> Node:
    """In float16 a small gate times a small weight would underflow.

    So each column is scaled to the top of the range, and the epilogue undoes that while the sums are still float32.
    """
    weights, dtype = matmul.operand("b"), matmul.dtype

    def product_with(factors: Node) -> Node:
        packed = machine.unit(dtype).pack(factors, FLOAT32)
        return ops.matmul(image, ops.pointwise(lambda weight, gate: weight * gate, packed, gates, dtype=dtype))

    if dtype.name != FLOAT16.name:
        return product_with(weights)
    highest = ops.reduce("max", ops.pointwise(lambda weight: apply("abs", weight), weights), [0])
    peaks = ops.pointwise(lambda x: apply("minimum", apply("maximum", x, _LEAST_PEAK), _GREATEST_PEAK), highest)
    units = ops.pointwise(lambda peak: peak / _SCALED_PEAK, peaks)
    sums = product_with(ops.pointwise(lambda weight, unit: weight / unit, weights, units))
    return ops.pointwise(lambda total, unit: total * unit, sums, units, dtype=dtype)
