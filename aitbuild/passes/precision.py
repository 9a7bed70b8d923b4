"""`options.precision`: changes how floats are stored and multiplied, and nothing about other arithmetic."""

from aitbuild.dtypes import FLOAT16, FLOAT32, SATURATING_FLOAT16, DType
from aitbuild.ir import ops
from aitbuild.ir.graph import (
    ANCHORS,
    LEAVES,
    Assign,
    Graph,
    Map,
    Node,
    Reduce,
    Scan,
    Scatter,
    State,
    View,
    Weight,
    rewrite,
)
from aitbuild.ir.index import ONE
from aitbuild.passes.constants import static_nodes


def storage_type(dtype: DType, precision: DType | None) -> DType:
    if precision is None or dtype.arithmetic != FLOAT32:
        return dtype
    return SATURATING_FLOAT16 if precision == FLOAT16 else precision


def apply_precision(graph: Graph, precision: DType | None) -> Graph:
    static = static_nodes(graph)
    statistics: set[Node] = set()
    # Other state may add up over many calls, and so keeps its type.
    assigned = (node.args for node in graph.assignments if isinstance(node.args[0].op, State))
    caches = {state for state, value in assigned if _overwrites(value) and value.args[0] is state}

    def stays_wide(old: Node) -> bool:
        """Sums and what follows from them alone can be large, and narrowing a bias saves nothing."""
        follows = isinstance(old.op, Map) and old.args and statistics.issuperset(old.args)
        if follows or isinstance(old.op, Reduce | Scan | Scatter):
            statistics.add(old)
            return True
        return old in static and sum(size is not ONE for size in old.shape) < 2 and not isinstance(old.op, ANCHORS)

    def retype(old: Node, node: Node) -> Node:
        if isinstance(node.op, View):
            if node.op.inverse is not None and old.args[0] in statistics:
                statistics.add(old)
            return Node(node.op, node.args, node.shape, node.args[0].dtype)
        if isinstance(node.op, Assign) or _overwrites(node):
            return Node(node.op, node.args, node.shape, node.args[0].dtype)
        dtype = node.dtype if stays_wide(old) else storage_type(node.dtype, precision)
        if isinstance(node.op, LEAVES) and old not in caches:
            narrows = isinstance(node.op, Weight) and dtype.size < node.dtype.size
            return ops.copy(node, dtype) if narrows else node
        return Node(node.op, node.args, node.shape, dtype)

    return graph if precision is None else rewrite(graph, retype)


def _overwrites(node: Node) -> bool:
    return isinstance(node.op, Scatter) and node.op.kind == "set"
