"""Prepares one function for the calls in which its matmuls have few rows, as when a decoder makes one token.

Such a call's time goes into reading weights and starting kernels, so it has kernels of its own. They read the same
packed weights as the others, and so this runs after all other passes.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

from aitbuild.ir import views
from aitbuild.ir.graph import Attention, Graph, Map, Node, SplitAttention, StreamedMatmul, View, rewrite
from aitbuild.ir.index import ONE, Index, const, is_nonnegative
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.weights import coding_of
from aitbuild.kernels.split_attention import can_split
from aitbuild.kernels.streaming import can_stream

LEAST_WEIGHTS = 1 << 20  # that are worth compiling a second set of kernels for
_LEAST_KEYS = 32  # for each query
_MOST_SLICES = 4  # of one matmul; more have readers too far apart to share a kernel


def deciding_rows(graph: Graph, machine: Capabilities) -> Index | None:
    """The row count, few in some calls and many in others, that the most weights are multiplied with."""
    weights: Counter[Index] = Counter()
    for node in graph.nodes:
        if can_stream(node) and node.shape[0].low <= machine.few_rows < node.shape[0].high:
            weights[node.shape[0]] += int(node.operand("a").shape[1] * node.shape[1])
    return next((rows for rows, count in weights.most_common(1) if count >= LEAST_WEIGHTS), None)


def for_few_rows(graph: Graph, machine: Capabilities, known: Index | None = None) -> Graph:
    """`known` is a row count that is few in every call that the result will serve."""

    def is_few(rows: Index) -> bool:
        return rows.high <= machine.few_rows or (known is not None and is_nonnegative(known - rows))

    def mark(_: Node, node: Node) -> Node:
        if can_stream(node) and is_few(node.shape[0]):
            return Node(StreamedMatmul(coding_of(node)), node.args, node.shape, node.dtype)
        if isinstance(node.op, Attention) and _has_few_queries(node, is_few) and can_split(node):
            return Node(SplitAttention(node.op.scale), node.args, node.shape, node.dtype)
        return node

    if not machine.few_rows or all(mark(node, node) is node for node in graph.nodes):
        return graph
    return _with_slices_apart(rewrite(graph, mark))


def _has_few_queries(attention: Node, is_few: Callable[[Index], bool]) -> bool:
    queries, keys = attention.operand("bias").shape[-2:]
    return is_few(queries) and keys is not queries and keys.high >= _LEAST_KEYS * (1 if queries is ONE else 4)


def _with_slices_apart(graph: Graph) -> Graph:
    """A matmul that is only read in slices of its columns becomes one for each, so that each can have an epilogue.

    They still share a kernel: see schedule/joining.py.
    """
    slices: dict[Node, tuple[int, int]] = {}
    for node in graph.nodes:
        if isinstance(node.op, StreamedMatmul):
            slices |= dict(_slices_of(_end_of_epilogue(node, graph), graph))

    @cache
    def sliced(node: Node, start: int, end: int) -> Node:
        shape = views.replace_axis(node.shape, -1, const(end - start))
        if isinstance(node.op, View):
            return views.reshape(sliced(node.args[0], start, end), shape)
        first, *others = node.args
        first = first if isinstance(node.op, StreamedMatmul) else sliced(first, start, end)
        return Node(node.op, (first, *(views.narrow(x, -1, start, end - start) for x in others)), shape, node.dtype)

    def read_own_matmul(old: Node, node: Node) -> Node:
        if old not in slices:
            return node
        assert isinstance(node.op, View)
        start, end = slices[old]
        part, source = sliced(node.args[0], start, end), (*node.op.source[:-1], node.op.source[-1] - start)
        return views.rearrangement(part, node.shape, source) or views.view(part, node.shape, source)

    return rewrite(graph, read_own_matmul) if slices else graph


def _end_of_epilogue(node: Node, graph: Graph) -> Node:
    """Past its bias, and whatever else keeps each element in its column."""
    match graph.users[node]:
        case [user] if node not in graph.outputs and user.shape[-1:] == node.shape[-1:]:
            is_plain_map = type(user.op) is Map and not user.op.indices and user.args[0] is node
            is_reshape = (
                isinstance(user.op, View) and user.size is node.size and user.op is views.reshape(node, user.shape).op
            )
            if is_plain_map or is_reshape:
                return _end_of_epilogue(user, graph)
    return node


def _slices_of(node: Node, graph: Graph) -> Iterator[tuple[Node, tuple[int, int]]]:
    """Each of its users with the slice of columns that holds what it reads, if there are several such slices."""
    spans = {x: x.op.source[-1].interval for x in graph.users[node] if isinstance(x.op, View) and not x.op.mask}
    if node in graph.outputs or len(spans) < len(graph.users[node]):
        return
    slices: list[tuple[int, int]] = []
    for first, last in sorted(spans.values()):
        if slices and first < slices[-1][1]:
            slices[-1] = slices[-1][0], max(slices[-1][1], last + 1)
        else:
            slices.append((first, last + 1))
    if 1 < len(slices) <= _MOST_SLICES and slices[0][0] >= 0 and slices[-1][1] <= int(node.shape[-1]):
        for user, (first, _) in spans.items():
            yield user, next((start, end) for start, end in slices if start <= first < end)
