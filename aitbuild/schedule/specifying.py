"""Turns a fused group into a kernel's spec: loops over rows and columns, and the stores that others need."""

from collections.abc import Container
from dataclasses import dataclass, replace

from aitbuild.ir import graph as ir
from aitbuild.ir.access import Rows, as_rows
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Node
from aitbuild.ir.index import ONE, ZERO, product, round_up, total
from aitbuild.ir.scalar import Accumulator, Expr, Load, Reduced, Substitution, cast, coords_of, loads, walk
from aitbuild.ir.shapes import Point, at, binding, flatten, unflatten
from aitbuild.ir.winograd import tile_windows
from aitbuild.manifest.target import Target
from aitbuild.passes.layout import row_alignment
from aitbuild.schedule import specs
from aitbuild.schedule.groups import Fused, Group
from aitbuild.schedule.patches import patches_of, window_axes
from aitbuild.schedule.specs import Domain, LoopSpec, Spec, Store

_LEAST_IN_VECTOR = 8  # a shorter loop is not worth vectorising


def specify(group: Group, fused: Fused, stored: Container[Node], target: Target) -> Spec:
    kernel = _Specifier(group, fused, stored, target)
    if group.anchor is None:
        return kernel.loop()
    return kernel.tiled(group.anchor) if isinstance(group.anchor.op, ir.ANCHORS) else kernel.ordered(group.anchor)


@dataclass(frozen=True)
class _Resolved:
    stores: tuple[Store, ...]
    reductions: tuple[specs.Reduction, ...]
    partials: tuple[specs.Partial, ...]
    row_stores: tuple[Store, ...]


@dataclass(frozen=True)
class _Specifier:
    group: Group
    fused: Fused
    stored: Container[Node]
    target: Target

    def loop(self) -> LoopSpec:
        if axes := self.group.reduced_axes:
            return self._across_rows(axes) or self._loop_over(axes)
        # The longest rows along which no index needs a division are the ones that vectorise best.
        shape = self.group.shape
        last = max((axis for axis, size in enumerate(shape) if size is not ONE), default=0)
        candidates = (self._loop_over(tuple(range(first, len(shape)))) for first in range(last))
        axes = tuple(range(last, len(shape)))
        spec = next(filter(_has_plain_columns, candidates), None) or self._loop_over(axes)
        is_short = spec.domain.columns.high < _LEAST_IN_VECTOR  # as an image's colours are
        return (self._across_rows(axes) if is_short else None) or spec

    def ordered(self, anchor: Node) -> Spec:
        group, op = self.group, anchor.op
        assert group.operand is not None
        if isinstance(op, ir.Scatter):
            domain, point = self._rows_along(tuple(axis for axis in range(len(group.shape)) if axis not in op.axes))
        else:
            domain, point = self._rows_along((op.axis if isinstance(op, ir.Scan) else anchor.rank - 1,))
        move = Substitution(binding(group.shape, point))
        if isinstance(op, ir.Scan):
            is_innermost = product(group.shape[op.axis + 1 :]) is ONE
            return specs.ScanSpec(
                domain, self._resolve(point, domain).stores, op.kind, move(group.operand), is_innermost
            )
        if isinstance(op, ir.Sort):
            return specs.SortSpec(domain, anchor, move(group.operand), op.descending, op.count)
        assert isinstance(op, ir.Scatter) and group.place is not None
        update = Store(anchor, move.index(group.place), move(group.operand))
        return specs.ScatterSpec(domain, op.kind, update, self.fused.aliases[anchor])

    def tiled(self, anchor: Node) -> Spec:
        domain = Domain(product(anchor.shape[:-2]), *anchor.shape[-2:])
        batch = unflatten(domain.batch.as_index, anchor.shape[:-2])
        resolved = self._resolve((*batch, domain.row.as_index, domain.column.as_index), domain)

        def corner(operand: Node) -> Point:
            return (*(ZERO if size is ONE else i for size, i in zip(operand.shape, batch, strict=False)), ZERO, ZERO)

        def rows_of(operand: Node) -> Rows:
            rows = as_rows(operand, row_alignment(self.target, operand.dtype))
            assert rows is not None, "the layout pass copies every operand that cannot be read in place"
            return replace(rows, start=at((rows.start,), operand.shape, corner(operand))[0])

        if isinstance(op := anchor.op, ir.Attention) and self.group.operand is not None:
            query, key, value, bias = anchor.args
            scores = replace(domain, columns=key.shape[-2])
            move = Substitution(binding(bias.shape, (*batch, scores.row.as_index, scores.column.as_index)))
            how = (anchor.dtype, scores, int(key.shape[-1]), op.scale, move(self.group.operand))
            return specs.AttentionSpec(domain, resolved.stores, *how, *map(rows_of, (query, key, value)))
        a, b = anchor.args
        [first] = loads(through_views(b, corner(b)))
        depth = b.shape[-2]
        packed = Rows(first.source, first.offset, round_up(depth, row_alignment(self.target, b.dtype)))
        if isinstance(op, ir.Winograd):
            windows = tile_windows(op)
            tiles = a.shape[0] * product(windows.space)
            image, pixels = patches_of(windows, a, replace(domain, rows=tiles))
            return specs.WinogradSpec(domain, resolved.stores, image, packed, pixels, op.space, tiles)
        rows, patches = patches_of(op, a, domain) if isinstance(op, ir.Convolution) else (rows_of(a), None)
        if isinstance(op, ir.Convolution) and op.is_depthwise and patches is not None:
            weights = replace(packed, stride=domain.columns)
            return specs.DepthwiseSpec(domain, resolved.stores, rows, weights, patches, window_axes(op, a))
        return specs.MatmulSpec(domain, resolved.stores, anchor.dtype, depth, rows, packed, patches, resolved.partials)

    def _across_rows(self, inner_axes: tuple[int, ...]) -> LoopSpec | None:
        splits = range(len(self.group.shape)) if self.target.kind == "cpu" else ()
        candidates = (replace(self._loop_over(inner_axes, first), is_across_rows=True) for first in splits)
        return next(filter(_reads_rows_side_by_side, candidates), None)

    def _loop_over(self, inner_axes: tuple[int, ...], batch_axes: int = 0) -> LoopSpec:
        domain, point = self._rows_along(inner_axes, batch_axes)
        resolved = self._resolve(point, domain)
        return LoopSpec(domain, resolved.stores, resolved.reductions, resolved.row_stores)

    def _rows_along(self, inner_axes: tuple[int, ...], batch_axes: int = 0) -> tuple[Domain, Point]:
        """The other axes number the rows, or the batches if they are among the first `batch_axes`."""
        shape = self.group.shape
        roles = ["column" if i in inner_axes else "batch" if i < batch_axes else "row" for i in range(len(shape))]
        parts = [
            tuple(size if own == role else ONE for size, own in zip(shape, roles, strict=True))
            for role in ("batch", "row", "column")
        ]
        domain = Domain(*map(product, parts))
        points = map(unflatten, (x.as_index for x in (domain.batch, domain.row, domain.column)), parts)
        return domain, tuple(map(total, zip(*points, strict=True)))

    def _resolve(self, point: Point, domain: Domain) -> _Resolved:
        """What the group does when it is at `point`, with its members' values put in for their loads."""
        group = self.group
        values: dict[Node, Expr] = {}
        if group.anchor is not None:
            values[group.anchor] = Accumulator(group.anchor.dtype.arithmetic)

        def as_loaded(read: Expr) -> Expr | None:
            """What is stored is rounded, for this kernel's readers as for later ones."""
            if not isinstance(read, Load) or read.source not in values:
                return None
            value = values[read.source]
            return cast(value, read.source.dtype) if read.source in self.stored else value

        move = Substitution(binding(group.shape, point), as_loaded)
        reductions: list[specs.Reduction] = []
        for node, value in group.values.items():
            values[node] = move(value)
            if isinstance(node.op, ir.Reduce):
                reductions.append(specs.Reduction(node.op.kind, values[node]))
                values[node] = Reduced(values[node].dtype, len(reductions) - 1)
        stores: list[Store] = []
        row_stores: list[Store] = []
        for node, position in group.points.items():
            if node in self.stored:
                target, start = self.fused.destinations.get(node, (node, ZERO))
                store = Store(target, start + move.index(flatten(position, node.shape)), values[node])
                (row_stores if reductions and node.size is domain.batches * domain.rows else stores).append(store)
        partials = (replace(x, value=move(x.value)) for x in group.partials if x.target in self.stored)
        return _Resolved(tuple(stores), tuple(reductions), tuple(partials), tuple(row_stores))


def _has_plain_columns(spec: LoopSpec) -> bool:
    indices = [value for expr in walk(*(store.value for store in spec.stores)) for value in expr.indices]
    divisions = (atom for value in indices + [s.offset for s in spec.stores] for atom in value.atoms)
    return not any(spec.domain.column in part.atoms for atom in divisions for part in atom.parts)


def _reads_rows_side_by_side(spec: LoopSpec) -> bool:
    """As a mean over a channels-last image does, or a softmax over any axis but the last."""
    row, column = spec.domain.row, spec.domain.column
    reads = [x for x in loads(*(part.value for part in spec.reductions or spec.stores)) if {row, column} <= x.coords]
    is_plain = all(row not in coords_of(read.offset - row.as_index) for read in reads)
    return bool(reads) and is_plain and row.extent.high >= _LEAST_IN_VECTOR
