"""`torch.cond`, `while_loop`, `scan` and `map`, as loops. A side of a `cond` is a loop of at most one step.

A GPU runs every step, so a step that is not meant must have no effect: it works on zeros, reads and writes only at
index 0, fails no check, and passes on the values that it was given.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from aitbuild.formats.dtypes import BOOL, INT64
from aitbuild.frontend.lowering.call import Call
from aitbuild.frontend.lowering.selections import common_bound
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import loops, ops, views
from aitbuild.ir.counted import counted, counts_in
from aitbuild.ir.graph import UNBOUNDED, Carried, Gather, Graph, Node, Region, Scatter, Stacked, ancestors, with_args
from aitbuild.ir.index import ONE, Index, combine, const
from aitbuild.ir.padding import place_within
from aitbuild.ir.scalar import FALSE, TRUE, apply, constant, from_index, negated, where
from aitbuild.ir.static import static_nodes


@dataclass
class Scope:
    """Where operators are being lowered."""

    region: Region | None = None
    is_meant: Node | None = None  # None if every step is
    checks: list[tuple[Node, str]] = field(default_factory=list)
    settled: int = 0  # how many of the checks belong to earlier ways: see forking.py

    def end_way(self, is_taken: Node) -> None:
        """Its checks count only if it is taken. Torch moves an assertion on a size up to where that size arises."""
        own, self.checks = self.checks[self.settled :], self.checks[: self.settled]
        self.is_meant = is_taken
        for check in own:
            self.add_check(*check)
        self.is_meant, self.settled = None, len(self.checks)

    def add_check(self, condition: Node, message: str) -> None:
        if self.is_meant is not None:
            condition = ops.pointwise(lambda holds, is_meant: where(is_meant, holds, True), condition, self.is_meant)
        self.checks.append((condition, message))

    def with_safe_indices(self, result: Node, known: Any) -> Node:
        """`known` has the nodes from before the operator that gave the result."""
        if self.is_meant is None:
            return result
        done: dict[Node, Node] = {}
        for node in ancestors([result], known):
            new = with_args(node, tuple(done.get(arg, arg) for arg in node.args))
            done[node] = self._at_index_zero(new) if isinstance(new.op, Gather | Scatter) else new
        return done.get(result, result)

    def _at_index_zero(self, node: Node) -> Node:
        """Where the step is not meant. An axis that may be empty gets one element for that."""
        op = node.op
        assert isinstance(op, Gather | Scatter)
        base, first = node.args[0], 1 if isinstance(op, Gather) else 2
        extents = [size for size, axis in zip(base.shape, op.axes, strict=True) if axis is None]
        if all(size.low > 0 for size in extents):
            return with_args(node, (*node.args[:first], *map(self.zeroed, node.args[first:])))
        least = (combine("max", x, ONE) if axis is None else x for x, axis in zip(base.shape, op.axes, strict=True))
        longer = views.padded_to(base, tuple(least))
        places = (
            self.zeroed(ops.pointwise(functools.partial(place_within, extent=size, wraps=op.wraps), x, dtype=INT64))
            for x, size in zip(node.args[first:], extents, strict=True)
        )
        shape = node.shape if isinstance(op, Gather) else longer.shape
        plain = Gather(op.axes, False) if isinstance(op, Gather) else Scatter(op.kind, op.axes, False)
        made = Node(plain, (longer, *node.args[1:first], *places), shape, node.dtype)
        return views.padded_to(made, node.shape)

    def zeroed(self, x: Node) -> Node:
        if self.is_meant is None:
            return x
        return ops.pointwise(lambda is_meant, value: where(is_meant, value, 0), self.is_meant, x, dtype=x.dtype)


# Gives a subgraph's results from its arguments, with numbers as tensors.
Lower = Callable[[torch.fx.GraphModule, Sequence[Any], Scope], list[Node]]


@dataclass(frozen=True)
class Context:
    call: Call
    outer: Scope
    lower: Lower
    name: str  # no other loop has it
    most_steps: int | None


class _Loop:
    def __init__(self, context: Context, name: str, steps: Index, goes_on: Node | None = None) -> None:
        if counts_in(steps):
            raise UnsupportedError("a number of steps that depends on the data; use while_loop")
        self._context, outer = context, context.outer
        self.region = Region(context.name + name, 0, max(steps.high - 1, 0), steps, outer.region, goes_on is not None)
        self._carried: list[Node] = []
        self.scope = Scope(self.region, outer.is_meant if goes_on is None else self.carry(outer.zeroed(goes_on)))

    def carry(self, first: Node) -> Node:
        self._carried.append(Node(Carried(self.region, len(self._carried)), (first,), first.shape, first.dtype))
        return self._carried[-1]

    def entering(self, values: Sequence[Any]) -> list[Any]:
        """Tensors from outside, on which only a step that is meant works. Weights stay as they are, to be packed."""
        tensors = [x for x in values if isinstance(x, Node)]
        static = static_nodes(Graph(tuple(tensors), {}))
        return [self.scope.zeroed(x) if isinstance(x, Node) and x not in static else x for x in values]

    def passed_on(self, new: Node, old: Node) -> Node:
        """For a conditional loop."""
        assert self.scope.is_meant is not None
        return ops.pointwise(where, self.scope.is_meant, _like(new, old), old, dtype=old.dtype)

    def finish(self, following: Sequence[Node], collected: Sequence[Node] = ()) -> list[Node]:
        """The last values of those that are carried, and then the collected ones. The body's checks are carried out."""
        count, following = len(following), list(map(_like, following, self._carried))
        for condition, _ in self.scope.checks:
            holds = views.reshape(ops.reduce("min", condition, range(condition.rank)), ())
            so_far = self.carry(ops.generate((), TRUE, BOOL))
            following.append(ops.pointwise(functools.partial(apply, "bit_and"), so_far, holds))
        node = loops.Parts(self.region, self._carried, following, collected).as_node()
        for number, (_, message) in enumerate(self.scope.checks, count):
            self._context.outer.checks.append((loops.final(node, number), message))
        stacked = [Node(Stacked(n), (node,), (self.region.steps, *x.shape), x.dtype) for n, x in enumerate(collected)]
        return [*(loops.final(node, number) for number in range(count)), *stacked]


def _like(x: Node, other: Node) -> Node:
    return ops.stored_as(views.reshape(x, other.shape), other.dtype)


def _truth(value: Any) -> Node:
    return Call((), BOOL).full((), views.reshape(value, ()) if isinstance(value, Node) else value)


def _cond(context: Context, condition: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> list[Node]:
    is_true = _truth(condition)
    sides = [_Loop(context, ".true", ONE, is_true), _Loop(context, ".false", ONE, ops.pointwise(negated, is_true))]
    made = [
        context.lower(x, side.entering(operands), side.scope)
        for x, side in zip((if_true, if_false), sides, strict=True)
    ]
    # The sides' results may differ in size. Each is then passed on at a common bound, with its own size beside it.
    shapes = list(map(common_bound, *made))
    varying = [
        (number, axis)
        for number, shape in enumerate(shapes)
        for axis, size in enumerate(shape)
        if any(results[number].shape[axis] is not size for results in made)
    ]
    values: list[Node] = []
    for side, results in zip(sides, made, strict=True):
        new = list(map(views.padded_to, results, shapes))
        new += (ops.generate((), from_index(results[number].shape[axis]), INT64) for number, axis in varying)
        values = values or [ops.generate(x.shape, constant(0, x.dtype), x.dtype) for x in new]
        following = [side.passed_on(x, side.carry(old)) for x, old in zip(new, values, strict=True)]
        _, *values = side.finish([ops.generate((), FALSE, BOOL), *following])
    for (number, axis), size in zip(varying, values[len(shapes) :], strict=True):
        values[number] = views.narrow(values[number], axis, 0, counted(size, shapes[number][axis]))
    return values[: len(shapes)]


def _while_loop(context: Context, test: Any, body: Any, first: Sequence[Any], others: Sequence[Any]) -> list[Node]:
    first = [x if isinstance(x, Node) else Call((), INT64).full((), x) for x in first]
    [starts] = context.lower(test, [*first, *others], context.outer)
    loop = _Loop(context, "", const(context.most_steps or UNBOUNDED), _truth(starts))
    carried = list(map(loop.carry, first))
    new = list(map(_like, context.lower(body, [*loop.entering(carried), *others], loop.scope), carried))
    [goes_on] = context.lower(test, [*new, *others], loop.scope)
    is_unfinished, *last = loop.finish([loop.scope.zeroed(_truth(goes_on)), *map(loop.passed_on, new, carried)])
    message = f"a while_loop has not ended after {loop.region.steps} steps; raise options.max_loop_steps"
    context.call.require(ops.pointwise(negated, is_unfinished), message)
    return last


def _scan(
    context: Context, body: Any, first: Sequence[Node], rows: Sequence[Node], others: Sequence[Any]
) -> list[Node]:
    loop = _Loop(context, "", rows[0].shape[0])
    current = [loops.at_step(x, loop.region.as_index) for x in rows]
    results = context.lower(body, [*map(loop.carry, first), *current, *others], loop.scope)
    return loop.finish(results[: len(first)], results[len(first) :])


TABLE: dict[str, Callable[..., list[Node]]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": lambda context, body, rows, others: _scan(context, body, [], rows, others),
}
