"""Matmuls of one tensor with several weights, such as query, key and value, become one wider matmul."""

from collections import defaultdict
from dataclasses import dataclass

from aitbuild.ir import ops, views
from aitbuild.ir.graph import Graph, Map, Matmul, Node, View, rewrite
from aitbuild.ir.index import ZERO, Index
from aitbuild.ir.quantised import Quantised
from aitbuild.ir.scalar import Operand, constant
from aitbuild.ir.shapes import as_shape, coords, flatten
from aitbuild.ir.static import static_nodes
from aitbuild.passes.precision import Precision


@dataclass(frozen=True)
class _Sibling:
    matmul: Node
    bias: Node | None  # one row
    result: Node  # with the bias added


def merge_sibling_matmuls(graph: Graph, precision: Precision) -> Graph:
    static = static_nodes(graph)
    families: dict[tuple[object, ...], list[_Sibling]] = defaultdict(list)
    for node in graph.nodes:
        if isinstance(node.op, Matmul) and node.rank == 2 and node not in static and node.args[1] in static:
            sibling = _with_bias(node, graph, static)
            if not _has_epilogue(sibling.result, graph):
                families[node.args[0], precision.storage_type(node, graph), _coding(node)].append(sibling)
    kept = _with_weights_stored_once(list(families.values()), graph)
    family_of = {sibling.result: family for family in kept for sibling in family}

    def slice_of_merged(old: Node, node: Node) -> Node:
        if (family := family_of.get(old)) is None:
            return node
        rows = (node if isinstance(node.op, Matmul) else node.args[0]).args[0]
        position = [sibling.result for sibling in family].index(old)
        start: Index = sum((sibling.result.shape[1] for sibling in family[:position]), ZERO)
        return views.narrow(_merged(rows, family), 1, start, old.shape[1])

    return rewrite(graph, slice_of_merged)


def _coding(matmul: Node) -> object:
    """What quantised siblings must agree on."""
    matrix = Quantised.under(matmul.operand("b"))
    return matrix and (matrix.coding, *(part.dtype for part in matrix.parts))


def _with_weights_stored_once(families: list[list[_Sibling]], graph: Graph) -> list[list[_Sibling]]:
    """Merging copies a weight. So one that something else reads, but for an equal family, stays on its own."""
    while True:
        families = [family for family in families if len(family) > 1]
        weights = {x.matmul: tuple(y.matmul.operand("b") for y in family) for family in families for x in family}
        shared = {
            matmul
            for matmul, own in weights.items()
            if any(weights.get(reader) != own for reader in graph.readers(_whole_or_slice(matmul.operand("b"))))
        }
        if not shared:
            return families
        families = [[sibling for sibling in family if sibling.matmul not in shared] for family in families]


def _whole_or_slice(weight: Node) -> Node:
    """Readers of a packed weight's other slices, as of the query's beside the key's, share nothing with this one."""
    return weight.base if weight.size is weight.base.size else weight


def _merged(rows: Node, family: list[_Sibling]) -> Node:
    # Joining the transposes keeps each weight's rows whole, which makes packing a plain copy.
    operands = [sibling.matmul.operand("b") for sibling in family]
    if matrices := [matrix for matrix in map(Quantised.under, operands) if matrix]:
        weights = Quantised.joined(matrices).node(operands[0].dtype)
    else:
        weights = ops.concat(list(map(views.transpose, operands)), 0)
    product = ops.matmul(rows, views.transpose(weights))
    if all(sibling.bias is None for sibling in family):
        return product
    zero = constant(0, product.dtype)
    biases = [s.bias or ops.generate(as_shape((1, s.result.shape[1])), zero, product.dtype) for s in family]
    return ops.pointwise(lambda value, shift: value + shift, product, ops.concat(biases, 1), dtype=product.dtype)


def _with_bias(matmul: Node, graph: Graph, static: set[Node]) -> _Sibling:
    plain = _Sibling(matmul, None, matmul)
    if matmul in graph.outputs or len(graph.users[matmul]) != 1:
        return plain
    [user] = graph.users[matmul]
    addition = Operand(matmul.dtype.arithmetic, 0) + Operand(matmul.dtype.arithmetic, 1)
    if user.op is not Map(addition) or user.args[0] is not matmul or user.dtype != matmul.dtype:
        return plain
    added = user.args[1]
    row, column = coords(added.shape)
    if added.base not in static or added.base.size is not added.shape[1]:
        return plain
    is_column_vector = row is ZERO if added is added.base else _offset(added) is column and added.args[0] is added.base
    return _Sibling(matmul, views.reshape(added.base, (1, added.shape[1])), user) if is_column_vector else plain


def _has_epilogue(node: Node, graph: Graph) -> bool:
    """Work that fuses into a matmul of its own would need another kernel after a merged one."""
    return any(
        isinstance(user.op, Map)
        or (_offset(user) is flatten(coords(user.shape), user.shape) and _has_epilogue(user, graph))
        for user in graph.users[node]
    )


def _offset(node: Node) -> Index | None:
    return flatten(node.op.source, node.args[0].shape) if isinstance(node.op, View) and not node.op.mask else None
