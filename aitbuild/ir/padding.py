"""Gives every tensor whose size depends on the data the size of its bound, so that the host need not know the data.

A padded tensor has its true elements at their own coordinates. The rest are arbitrary, and whatever would combine
them with true ones masks them first.
"""

import functools
import math
from collections.abc import Sequence

from aitbuild.formats.dtypes import INT32, INT64, DType
from aitbuild.ir import graph as ir
from aitbuild.ir import ops, views
from aitbuild.ir.counted import Counted, bound_of, counts_in
from aitbuild.ir.graph import Graph, Node, ancestors, with_args
from aitbuild.ir.index import ONE, ZERO, Atom, Binary, Index, combine, product, total
from aitbuild.ir.scalar import (
    Expr,
    IndexValue,
    Number,
    Operand,
    Substitution,
    all_of,
    apply,
    cast,
    constant,
    from_index,
    where,
)
from aitbuild.ir.shapes import Shape, at, binding, coords

_PRIMITIVES = {"div": "div_floor", "mod": "remainder", "min": "minimum", "max": "maximum"}


def at_bounds(graph: Graph, is_bounded: Sequence[bool], origins: dict[Node, int]) -> Graph:
    """A result that `is_bounded` becomes dense from its start. One more result then lists the true sizes of all those.

    It adds the new nodes to `origins`.
    """
    results = list(graph.results)
    if any(is_bounded):
        sizes = [size for x, is_listed in zip(results, is_bounded, strict=True) if is_listed for size in x.shape]
        results = [*map(_dense, results), ops.concat([ops.generate((ONE,), from_index(x), INT32) for x in sizes], 0)]
    outputs = (*results, *graph.checks, *graph.assignments)
    if not (counts := _counts_under(outputs)):
        return Graph(outputs, origins)
    padding = _Padding()
    known = {node for node in ancestors(outputs) if not _counts_of(node)}
    for node in ancestors([*(count.value for count in counts), *outputs]):
        padding.add(node)
        for fresh in ancestors([padding.done[node]], known):
            known.add(fresh)
            if node in origins:
                origins.setdefault(fresh, origins[node])
    return Graph(tuple(padding.done[node] for node in outputs), origins)


def place_within(given: Expr, extent: Index, wraps: bool) -> Expr:
    """An index into the start of a longer axis. One that is outside the extent becomes negative, which is a fault."""
    place, size = cast(given, INT64), from_index(extent)
    if wraps:
        place = where(apply("less", place, 0), place + size, place)
    return where(apply("less", place, size), place, -1)


def _counts_of(node: Node) -> list[Counted]:
    return [count for size in (*node.shape, *node.op.indices) for count in counts_in(size)]


def _counts_under(roots: Sequence[Node]) -> list[Counted]:
    """Each after those that its value depends on."""
    found: set[Counted] = set()
    seen: set[Node] = set()
    while nodes := ancestors([*roots, *(count.value for count in found)], seen):
        seen.update(nodes)
        found.update(count for node in nodes for count in _counts_of(node))
    return sorted(found, key=lambda count: count.number)


def _padded(shape: Shape) -> Shape:
    return tuple(combine("max", bound_of(size), ZERO) if counts_in(size) else size for size in shape)


def _dense(x: Node) -> Node:
    if not any(map(counts_in, x.shape)):
        return x
    shape = _padded(x.shape)
    if not any(map(counts_in, x.shape[1:])):
        return views.padded_to(x, shape)
    return views.reshape(views.padded_to(views.reshape(x, [x.size]), (product(shape),)), shape)


def _is_true_element(shape: Shape, axes: Sequence[int] | None = None) -> Expr:
    """At the general point of the padded shape, as far as these axes decide."""
    point = coords(_padded(shape))
    chosen = (axis for axis in (range(len(shape)) if axes is None else axes) if counts_in(shape[axis]))
    return all_of(*(apply("less", from_index(point[axis]), from_index(shape[axis])) for axis in chosen))


class _Padding:
    def __init__(self) -> None:
        self.done: dict[Node, Node] = {}

    def add(self, node: Node) -> None:
        args = tuple(self.done[arg] for arg in node.args)
        is_plain = not _counts_of(node) and not any(counts_in(size) for arg in node.args for size in arg.shape)
        self.done[node] = with_args(node, args) if is_plain else self._padded(node, args)

    def _padded(self, node: Node, args: tuple[Node, ...]) -> Node:
        shape, op = _padded(node.shape), node.op
        match op:
            case ir.Map():
                value = Substitution(binding(node.shape, coords(shape)))(op.expr)
                if node.dtype.kind == "float":  # or it might overflow where nothing reads it
                    value = where(_is_true_element(node.shape), value, 0)
                return self._map(value, args, shape, node.dtype)
            case ir.View():
                return self._view(node, op, args[0])
            case ir.Concat():
                return self._concat(node, op, args)
            case ir.Gather():
                return self._gather(node, op, args)
            case ir.Scatter():
                return self._scatter(node, op, args)
            case ir.Reduce():
                start = node.dtype.identity(op.kind)
                return ops.stored_as(
                    ops.reduce(op.kind, self._masked(node.args[0], start, op.axes), op.axes), node.dtype
                )
            case ir.Sort():
                keys = node.args[0]
                greatest = math.nan if keys.dtype.kind == "float" else keys.dtype.identity("min")
                last = keys.dtype.identity("max") if op.descending else greatest
                count = combine("min", _padded((op.count,))[0], shape[-1])
                return Node(ir.Sort(op.descending, count), (self._masked(keys, last, [keys.rank - 1]),), shape, INT64)
            case ir.Matmul():
                args = (*(self._masked(x, 0) for x in node.args[:2]), *args[2:])
            case ir.Attention():
                bias = self._masked(node.args[3], -math.inf)
                args = (*(self._masked(x, 0) for x in node.args[:3]), bias, *args[4:])
            case ir.Convolution():
                return self._convolution(node, op)
        return Node(op, args, shape, node.dtype)

    def _map(self, value: Expr, args: Sequence[Node], shape: Shape, dtype: DType) -> Node:
        """The counts in the expression become further operands."""
        operands = list(args)

        @functools.cache
        def of_atom(atom: Atom) -> Expr:
            if isinstance(atom, Counted):
                operands.append(views.broadcast(self.done[atom.value], shape))
                return Operand(INT64, len(operands) - 1)
            if not isinstance(atom, Binary) or not counts_in(atom.as_index):
                return from_index(atom.as_index)
            right = of_index(atom.right)
            if atom.operator in ("div", "mod") and atom.right.low < 1:
                right = apply("maximum", right, 1)
            return apply(_PRIMITIVES[atom.operator], of_index(atom.left), right)

        def of_index(size: Index) -> Expr:
            terms = (math.prod(map(of_atom, atoms), start=constant(factor, INT64)) for atoms, factor in size.terms)
            return functools.reduce(Expr.__add__, terms) if counts_in(size) else from_index(size)

        value = Substitution({}, lambda x: of_index(x.value) if isinstance(x, IndexValue) else None)(value)
        return Node(ir.Map(cast(value, dtype.arithmetic)), tuple(operands), shape, dtype)

    def _masked(self, x: Node, fill: Number, axes: Sequence[int] | None = None) -> Node:
        padded = self.done[x]
        if not any(counts_in(x.shape[axis]) for axis in (range(x.rank) if axes is None else axes)):
            return padded
        value = where(_is_true_element(x.shape, axes), Operand(x.dtype.arithmetic, 0), fill)
        return self._map(value, [padded], padded.shape, x.dtype)

    def _view(self, node: Node, op: ir.View, x: Node) -> Node:
        shape = _padded(node.shape)
        source, mask = (at(indices, node.shape, coords(shape)) for indices in (op.source, op.mask))
        if any(map(counts_in, source)):
            result = self._picked(x, shape, list(map(from_index, source)))
        else:
            inverse = op.inverse and at(op.inverse, node.args[0].shape, coords(x.shape))
            is_whole = inverse is not None and product(shape) is x.size and not any(map(counts_in, inverse))
            inside = () if is_whole else (*source, *(size - 1 - i for size, i in zip(x.shape, source, strict=True)))
            result = views.view(x, shape, source, inverse if is_whole else None, inside, constant(0, x.dtype))
        if op.fill is None:
            return result
        is_inside = all_of(*(apply("less_equal", 0, from_index(condition)) for condition in mask))
        return self._map(where(is_inside, Operand(op.fill.dtype, 0), op.fill), [result], shape, node.dtype)

    def _picked(self, x: Node, shape: Shape, source: Sequence[Expr]) -> Node:
        """The elements at `source`, or arbitrary ones where that is outside."""
        x = _not_empty(x)
        ends = (from_index(size - 1) for size in x.shape)
        places = (apply("maximum", apply("minimum", i, end), 0) for i, end in zip(source, ends, strict=True))
        return ops.gather(x, shape, [self._map(place, [], shape, INT64) for place in places], wraps=False)

    def _concat(self, node: Node, op: ir.Concat, args: Sequence[Node]) -> Node:
        joined, shape = ops.concat(args, op.axis), _padded(node.shape)
        lengths = [arg.shape[op.axis] for arg in node.args]
        if not any(map(counts_in, lengths[:-1])) and joined.shape == shape:
            return joined
        source = list(map(from_index, coords(shape)))
        position = source[op.axis]
        for number, arg in enumerate(args[:-1]):  # what lies beyond a part skips that part's padding
            is_beyond = apply("less_equal", from_index(total(lengths[: number + 1])), position)
            source[op.axis] += where(is_beyond, from_index(arg.shape[op.axis] - lengths[number]), 0)
        return self._picked(joined, shape, source)

    def _places(self, indices: Node, extent: Index, wraps: bool, unused: Index) -> Node:
        """Padded indices into an axis of that true extent."""
        place = place_within(Operand(indices.dtype, 0), extent, wraps)
        place = where(_is_true_element(indices.shape), place, from_index(unused))
        return self._map(place, [self.done[indices]], _padded(indices.shape), INT64)

    def _gather(self, node: Node, op: ir.Gather, args: Sequence[Node]) -> Node:
        shape, indices = _padded(node.shape), iter(node.args[1:])
        axes = [
            self._places(next(indices), extent, op.wraps, ZERO) if axis is None else axis
            for axis, extent in zip(op.axes, node.args[0].shape, strict=True)
        ]
        least = [ONE if axis is None else shape[axis] for axis in op.axes]
        return ops.gather(_at_least(args[0], least), shape, axes, wraps=False)

    def _scatter(self, node: Node, op: ir.Scatter, args: Sequence[Node]) -> Node:
        """The padding's updates go to a spare place at the end of one axis."""
        base, updates, indices, spare = args[0], args[1], iter(node.args[2:]), op.axes.index(None)
        least = [ONE if axis is None else updates.shape[axis] for axis in op.axes]
        least[spare] = base.shape[spare] + 1
        axes = [
            self._places(next(indices), node.shape[n], op.wraps, base.shape[n] if n == spare else ZERO)
            if axis is None
            else axis
            for n, axis in enumerate(op.axes)
        ]
        result = ops.scatter(op.kind, _at_least(base, least), self._masked(node.args[1], 0), axes, wraps=False)
        return ops.stored_as(views.view(result, base.shape, coords(base.shape)), node.dtype)

    def _convolution(self, node: Node, op: ir.Convolution) -> Node:
        """Its rows are the pixels of all images, so they are padded image by image and then closed up."""
        image, (groups, _, columns) = self._masked(node.args[0], 0), node.shape
        true_shape = (groups, node.args[0].shape[0], *op.space, columns)
        shape = _padded(true_shape)
        op = ir.Convolution(op.slides, shape[2:-1], op.is_depthwise)
        rows = Node(op, (image, self._masked(node.args[1], 0)), (groups, product(shape[1:-1]), columns), node.dtype)
        closed = views.reshape(Node(ir.Weight(""), (), true_shape, node.dtype), node.shape)
        padded = views.reshape(rows, shape)
        return self._view(closed, closed.op, padded) if isinstance(closed.op, ir.View) else padded


def _at_least(x: Node, sizes: Sequence[Index]) -> Node:
    return views.pad(x, [(ZERO, combine("max", own, size) - own) for own, size in zip(x.shape, sizes, strict=True)])


def _not_empty(x: Node) -> Node:
    return _at_least(x, [ONE] * x.rank)
