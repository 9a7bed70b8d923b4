"""The graph: immutable nodes, each one tensor, defined by an op on other nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from aitbuild.dtypes import DType
from aitbuild.ir.index import Index, product
from aitbuild.ir.interning import Interned
from aitbuild.ir.scalar import Const, Expr
from aitbuild.ir.shapes import Point, Shape


class Op(Interned):
    """Index expressions in an op are written in terms of `coords(node.shape)`."""


class Input(Op):
    position: int


class Weight(Op):
    """A parameter, buffer or constant of the model, by its name in the weights file."""

    name: str


class Packed(Op):
    """A constant that the pack step has computed and stored in the library."""

    number: int


class Map(Op):
    """A scalar expression of the arguments' elements. All arguments have the node's shape."""

    expr: Expr


class View(Op):
    """The argument's element at `source`, or `fill` where one of the `mask` expressions is negative."""

    source: Point
    inverse: Point | None  # if the view only rearranges: where the argument's general point lands
    mask: tuple[Index, ...]
    fill: Const | None


class Concat(Op):
    axis: int


class Gather(Op):
    """Elements of the first argument, chosen by the others, which have the node's shape."""

    axes: tuple[int | None, ...]  # for each axis of the source: the node's axis that it follows, or None if chosen
    wraps: bool  # negative indices count from the end


class Reduce(Op):
    """Reduced axes stay, with size 1."""

    kind: str  # one of REDUCTIONS
    axes: tuple[int, ...]


class Matmul(Op):
    """[..., M, K] by [..., K, N]. Both have the node's rank; a batch axis of size 1 is broadcast."""


class Attention(Op):
    """softmax(Q K^T * scale + bias) V for Q, K, V and bias; a row with no finite score gives zeros."""

    scale: float


REDUCTIONS = ("sum", "prod", "max", "min")
LEAVES = (Input, Weight, Packed)
ANCHORS = (Matmul, Attention)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Op
    args: tuple[Node, ...]
    shape: Shape
    dtype: DType  # how the tensor is stored, if it is; rounding that the model asks for is a Cast

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> Index:
        return product(self.shape)

    @property
    def base(self) -> Node:
        """The nearest node, through views, that is not one."""
        return self.args[0].base if isinstance(self.op, View) else self

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.dtype}{list(self.shape)}>"


@dataclass(frozen=True, eq=False)
class Graph:
    outputs: tuple[Node, ...]
    origins: Mapping[Node, int]  # numbers into a table that is kept apart, so that moving a line changes no graph

    @cached_property
    def nodes(self) -> list[Node]:
        return ancestors(self.outputs)

    @cached_property
    def users(self) -> Mapping[Node, list[Node]]:
        users: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for arg in dict.fromkeys(node.args):
                users[arg].append(node)
        return users


def ancestors(roots: Iterable[Node], known: Container[Node] = ()) -> list[Node]:
    """The roots and all that they need, arguments first, not looking at or beyond `known` nodes."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in seen and node not in known:
            seen.add(node)
            pending.append((node, True))
            pending.extend((arg, False) for arg in reversed(node.args))
    return order


def with_args(node: Node, args: tuple[Node, ...]) -> Node:
    return node if args == node.args else Node(node.op, args, node.shape, node.dtype)


def rewrite(graph: Graph, rule: Callable[[Node, Node], Node]) -> Graph:
    """Replace each node by `rule(old, new)`, where `new` is `old` on the replaced arguments.

    Equal nodes are merged, and new ones take the origin of the node that they replace.
    """
    unique: dict[tuple[Op, tuple[Node, ...], Shape, DType], Node] = {}
    merged: dict[Node, Node] = {}
    replaced: dict[Node, Node] = {}
    origins: dict[Node, int] = {}
    for old in graph.nodes:
        result = rule(old, with_args(old, tuple(replaced[arg] for arg in old.args)))
        for fresh in ancestors([result], merged):
            node = with_args(fresh, tuple(merged[arg] for arg in fresh.args))
            node = unique.setdefault((node.op, node.args, node.shape, node.dtype), node)
            merged[fresh] = merged[node] = node
            if old in graph.origins:
                origins.setdefault(node, graph.origins[old])
        replaced[old] = merged[result]
    return Graph(tuple(replaced[output] for output in graph.outputs), origins)
