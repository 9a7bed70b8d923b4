"""Turns fused groups into kernel specs: loops over rows and columns, and the stores that others need."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from aitbuild.dtypes import DType
from aitbuild.ir import ops
from aitbuild.ir.access import Rows, as_rows
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import LEAVES, Attention, Graph, Node, Reduce, View, ancestors
from aitbuild.ir.index import ONE, ZERO, Binary, product, round_up
from aitbuild.ir.scalar import Accumulator, Expr, Load, Reduced, Substitution, loads, walk
from aitbuild.ir.shapes import Point, Shape, at, binding, flatten, unflatten
from aitbuild.manifest.target import Target
from aitbuild.passes.layout import row_alignment
from aitbuild.schedule.fusion import Group, fuse
from aitbuild.schedule.specs import AttentionSpec, Domain, LoopSpec, MatmulSpec, Reduction, Spec, Store, tensors_read


@dataclass(frozen=True)
class Kernel:
    spec: Spec
    origins: tuple[int, ...]  # of the nodes fused into it


@dataclass(frozen=True)
class Schedule:
    kernels: tuple[Kernel, ...]
    outputs: tuple[Node, ...]


def schedule(graph: Graph, output_types: Iterable[DType], target: Target) -> Schedule:
    # Each output is a copy of its own, since it may repeat, or be a view, an input or a weight.
    outputs = tuple(ops.copy(node, dtype) for node, dtype in zip(graph.outputs, output_types, strict=True))
    origins = {copy: graph.origins[copy.args[0]] for copy in outputs if copy.args[0] in graph.origins} | {
        **graph.origins
    }
    groups = fuse(Graph(outputs, origins))
    members = {node for group in groups for node in group.points}
    stored = set(outputs)
    kernels = []
    for group in reversed(groups):
        if any(node in stored and node.size is not ZERO for node in group.points):
            spec = _loop(group, stored) if group.anchor is None else _anchored(group, group.anchor, stored, target)
            stored.update(tensors_read(spec))
            kernels.append(
                Kernel(spec, tuple(sorted({origins[node] for node in _computed(group, members) if node in origins})))
            )
    return Schedule(tuple(reversed(kernels)), outputs)


def _computed(group: Group, members: set[Node]) -> list[Node]:
    """The group's own nodes, and those that stayed expressions inside them."""
    inlined = ancestors((arg for node in group.points for arg in node.args), members)
    return [*group.points, *(node for node in inlined if not isinstance(node.op, (View, *LEAVES)))]


def _resolve(group: Group, point: Point, stored: set[Node]) -> tuple[list[Store], list[Reduction]]:
    """The group's stores and reductions when it is at `point`, with its members' values put in for their loads."""
    values: dict[Node, Expr] = {}
    if group.anchor is not None:
        values[group.anchor] = Accumulator(group.anchor.dtype.arithmetic)
    move = Substitution(binding(group.shape, point), lambda x: values.get(x.source) if isinstance(x, Load) else None)
    reductions: list[Reduction] = []
    for node, value in group.values.items():
        values[node] = move(value)
        if isinstance(node.op, Reduce):
            reductions.append(Reduction(node.op.kind, values[node]))
            values[node] = Reduced(values[node].dtype, len(reductions) - 1)
    stores = [
        Store(node, move.index(flatten(position, node.shape)), values[node])
        for node, position in group.points.items()
        if node in stored
    ]
    return stores, reductions


def _loop(group: Group, stored: set[Node]) -> LoopSpec:
    if group.reduced_axes:
        return _loop_over(group, group.reduced_axes, stored)
    # The longest rows along which no index needs a division are the ones that vectorise best.
    rank = len(group.shape)
    last = max((axis for axis, size in enumerate(group.shape) if size is not ONE), default=0)
    specs = (_loop_over(group, tuple(range(first, rank)), stored) for first in range(last))
    return next(filter(_has_plain_columns, specs), None) or _loop_over(group, tuple(range(last, rank)), stored)


def _loop_over(group: Group, inner_axes: tuple[int, ...], stored: set[Node]) -> LoopSpec:
    outer = tuple(ONE if axis in inner_axes else size for axis, size in enumerate(group.shape))
    inner = tuple(size if axis in inner_axes else ONE for axis, size in enumerate(group.shape))
    domain = Domain(ONE, product(outer), product(inner))
    pairs = zip(unflatten(domain.row.as_index, outer), unflatten(domain.column.as_index, inner), strict=True)
    stores, reductions = _resolve(group, tuple(a + b for a, b in pairs), stored)
    everywhere = tuple(store for store in stores if not reductions or store.target.size is not domain.rows)
    return LoopSpec(domain, everywhere, tuple(reductions), tuple(store for store in stores if store not in everywhere))


def _has_plain_columns(spec: LoopSpec) -> bool:
    indices = [value for expr in walk(*(store.value for store in spec.stores)) for value in expr.indices]
    divisions = (atom for value in indices + [s.offset for s in spec.stores] for atom in value.atoms)
    return not any(isinstance(atom, Binary) and spec.domain.column in atom.left.atoms for atom in divisions)


def _anchored(group: Group, anchor: Node, stored: set[Node], target: Target) -> Spec:
    batch_shape: Shape = anchor.shape[:-2]
    domain = Domain(product(batch_shape), *anchor.shape[-2:])
    batch = unflatten(domain.batch.as_index, batch_shape)
    stores = tuple(_resolve(group, (*batch, domain.row.as_index, domain.column.as_index), stored)[0])

    def corner(operand: Node) -> Point:
        return (*(ZERO if size is ONE else i for size, i in zip(operand.shape, batch, strict=False)), ZERO, ZERO)

    def rows_of(operand: Node) -> Rows:
        rows = as_rows(operand, row_alignment(target, operand.dtype))
        assert rows is not None, "the layout pass copies every operand that cannot be read in place"
        return replace(rows, start=at((rows.start,), operand.shape, corner(operand))[0])

    if isinstance(anchor.op, Attention) and group.bias is not None:
        query, key, value, bias = anchor.args
        scores = replace(domain, columns=key.shape[-2])
        moved = Substitution(binding(bias.shape, (*batch, scores.row.as_index, scores.column.as_index)))(group.bias)
        operands = map(rows_of, (query, key, value))
        return AttentionSpec(
            domain, stores, anchor.dtype, scores, int(key.shape[-1]), anchor.op.scale, moved, *operands
        )
    a, b = anchor.args
    [first] = loads(through_views(b, corner(b)))
    depth = a.shape[-1]
    packed = Rows(first.source, first.offset, round_up(depth, row_alignment(target, b.dtype)))
    return MatmulSpec(domain, stores, anchor.dtype, depth, rows_of(a), packed)
