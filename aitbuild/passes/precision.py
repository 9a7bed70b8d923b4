"""`options.precision`: changes how floats are stored and multiplied, and nothing about other arithmetic."""

from collections.abc import Container
from dataclasses import dataclass

from aitbuild.formats.dtypes import CHECKED_FLOAT16, FLOAT16, FLOAT32, TF32, DType
from aitbuild.ir import loops, ops
from aitbuild.ir.graph import (
    ANCHORS,
    LEAVES,
    Assign,
    Attention,
    Custom,
    Dequantise,
    Final,
    Graph,
    Input,
    Loop,
    Map,
    Node,
    Reduce,
    Scan,
    Scatter,
    State,
    View,
    Weight,
    ancestors,
    rewrite,
    with_args,
)
from aitbuild.ir.index import ONE
from aitbuild.ir.scalar import Apply
from aitbuild.ir.static import static_nodes
from aitbuild.passes.wide import wide_nodes


@dataclass(frozen=True)
class Precision:
    dtype: DType | None
    wide_origins: Container[int] = ()  # the nodes that came from these stay in float32
    large_weights: Container[str] = ()

    def is_wide(self, node: Node, graph: Graph) -> bool:
        return graph.origins.get(node, -1) in self.wide_origins

    def storage_type(self, node: Node, graph: Graph) -> DType:
        wanted = FLOAT32 if self.is_wide(node, graph) else self.dtype
        if wanted == TF32 and not isinstance(node.op, ANCHORS):
            wanted = FLOAT32
        if wanted is None or node.dtype.arithmetic != FLOAT32 or node.dtype == wanted:
            return node.dtype
        return CHECKED_FLOAT16 if wanted == FLOAT16 else wanted


def apply_precision(graph: Graph, precision: Precision) -> Graph:
    static = static_nodes(graph)
    wide = wide_nodes(graph, static, precision.large_weights) if precision.dtype else set()
    constants = (arg for node in graph.nodes if precision.is_wide(node, graph) for arg in node.args if arg in static)
    wide.update(ancestors(constants))
    wide.update(ancestors(arg for node in graph.nodes if isinstance(node.op, Dequantise) for arg in node.args))
    statistics: set[Node] = set()
    caches = _caches(graph, wide, precision)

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
            if old in wide and node.op.fill is not None:  # the padding may be a mask
                node = with_args(node, (ops.stored_as(node.args[0], old.dtype),))
            return Node(node.op, node.args, node.shape, node.args[0].dtype)
        if isinstance(node.op, Assign) or _overwrites(node):
            return Node(node.op, node.args, node.shape, node.args[0].dtype)
        if isinstance(node.op, Custom):
            return node
        if isinstance(node.op, Loop | Final):
            return loops.final(node.args[0], node.op.number) if isinstance(node.op, Final) else node
        is_wide = stays_wide(old) or old in wide or _is_term(old, graph)
        dtype = node.dtype if is_wide else precision.storage_type(old, graph)
        if isinstance(node.op, LEAVES) and old not in caches:
            narrows = isinstance(node.op, Weight) and dtype.size < node.dtype.size
            return ops.copy(node, dtype) if narrows else node
        return Node(node.op, node.args, node.shape, dtype)

    return rewrite(graph, retype) if precision.dtype or precision.wide_origins else graph


def _is_term(node: Node, graph: Graph) -> bool:
    """Of a sum, as a norm's squares and a softmax's powers are. Those overflow float16 long before their operands."""
    if not isinstance(node.op, Map):
        return False
    are_sums = [isinstance(x.op, Reduce | Scan) and x.op.kind in ("sum", "prod") for x in graph.readers(node)]
    is_power = isinstance(node.op.expr, Apply) and node.op.expr.primitive == "exp"
    return any(are_sums) and (is_power or all(are_sums))


def _caches(graph: Graph, wide: Container[Node], precision: Precision) -> set[Node]:
    """The states that are only ever overwritten. Others may add up over many calls, and so keep their type."""
    writes: dict[Node, list[Node]] = {}
    for state, value in (node.args for node in graph.assignments if isinstance(node.args[0].op, State)):
        writes.setdefault(state, []).append(value)

    def is_cache(state: Node, values: list[Node]) -> bool:
        scatters = [value for value in values if _overwrites(value) and value.args[0] is state]
        readers = {x for source in (state, *scatters) for x in graph.readers(source) if x not in scatters}
        only_multiplied = all(isinstance(x.op, (*ANCHORS, Assign)) and not _is_bias(state, x) for x in readers)
        if len(scatters) < len(values):  # replaced whole: narrowing it is free if its readers would round it anyway
            is_multiplied = any(isinstance(x.op, ANCHORS) for x in readers)
            return (
                only_multiplied and is_multiplied and not any(x in wide or precision.is_wide(x, graph) for x in readers)
            )
        # Exact values, such as times or positions, stay exact for a reader that is no matmul.
        sources = [scatter.operand("updates").base for scatter in scatters]
        return only_multiplied or not any(isinstance(source.op, Input) or source in wide for source in sources)

    return {state for state, values in writes.items() if is_cache(state, values)}


def _is_bias(state: Node, reader: Node) -> bool:
    return isinstance(reader.op, Attention) and reader.operand("bias").base is state


def _overwrites(node: Node) -> bool:
    return isinstance(node.op, Scatter) and node.op.kind == "set"
