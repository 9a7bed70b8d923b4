"""The graph: immutable nodes, each one tensor, defined by an op on other nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from aitbuild.formats.dtypes import DType
from aitbuild.ir.index import Dim, Index, product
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


class State(Op):
    """A buffer that the model changes, as the last call left it. Its first value is the weight of its name."""

    name: str
    starts_at_zero: bool  # so that no weight is needed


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


class Scatter(Op):
    """The first argument, with the second's elements combined into it in order, at places that the others choose."""

    kind: str  # "set", or one of REDUCTIONS
    axes: tuple[int | None, ...]  # for each axis of the node: the second argument's axis that it follows, or None
    wraps: bool


class Scan(Op):
    """At each position along the axis, the reduction of the elements up to and including it."""

    kind: str  # "logsumexp", or one of REDUCTIONS
    axis: int


class Sort(Op):
    """The positions that put each row in order. Ties keep theirs, and NaN is the greatest value."""

    descending: bool
    count: Index  # only this many of each row are defined


class Reduce(Op):
    """Reduced axes stay, with size 1."""

    kind: str  # one of REDUCTIONS
    axes: tuple[int, ...]


class Matmul(Op):
    """[..., M, K] by [..., K, N]. Both have the node's rank; a batch axis of size 1 is broadcast."""


class Attention(Op):
    """softmax(Q K^T * scale + bias) V for Q, K, V and bias; a row with no finite score gives zeros."""

    scale: float


class Slide(Interned):
    """How a window moves along one axis."""

    size: int
    stride: int
    padding: int
    dilation: int

    def place(self, position: Index, tap: Index | int) -> Index:
        return position * self.stride + tap * self.dilation - self.padding

    def __str__(self) -> str:
        return f"slide({self.size}, {self.stride}, {self.padding}, {self.dilation})"


class Convolution(Op):
    """An image [batch, *space, groups, channels] by [groups, taps * channels, N] gives [groups, pixels, N].

    A depthwise one has one group and keeps the channels apart: its weights are [1, taps, channels].
    """

    slides: tuple[Slide, ...]
    space: Shape  # of the result
    is_depthwise: bool


class Winograd(Convolution):
    """A plain 3x3 one whose weights are 16 terms in place of 9 taps: see winograd.py."""


class Earlier(Op):
    """Inside a loop: one of its carried values at each step so far, as [steps + 1, ...]. The argument is the first."""

    step: Dim
    number: int


class History(Op):
    """After a loop: all of an `Earlier`. The arguments are the loop's `Earlier` nodes, then the next value of each."""

    step: Dim
    number: int


class Assign(Op):
    """When the call ends, the first argument, an input or a state, takes the value of the second."""


class Check(Op):
    """The call fails with the message unless the argument, which has one element, is true."""

    message: str


REDUCTIONS = ("sum", "prod", "max", "min")
LEAVES = (Input, Weight, State, Packed)
ANCHORS = (Matmul, Convolution, Attention)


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
    outputs: tuple[Node, ...]  # the results, then any checks and assignments
    origins: Mapping[Node, int]  # numbers into a table that is kept apart, so that moving a line changes no graph

    @property
    def results(self) -> tuple[Node, ...]:
        return tuple(node for node in self.outputs if not isinstance(node.op, Check | Assign))

    @property
    def checks(self) -> tuple[Node, ...]:
        return tuple(node for node in self.outputs if isinstance(node.op, Check))

    @property
    def assignments(self) -> tuple[Node, ...]:
        return tuple(node for node in self.outputs if isinstance(node.op, Assign))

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

    def readers(self, node: Node) -> Iterator[Node]:
        """Its users, looking through views."""
        for user in self.users[node]:
            yield from self.readers(user) if isinstance(user.op, View) else (user,)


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


def rewrite(graph: Graph, rule: Callable[[Node, Node], Node], heirs: Mapping[Node, Node] | None = None) -> Graph:
    """Replace each node by `rule(old, new)`, where `new` is `old` on the replaced arguments.

    Equal nodes are merged, and new ones take the origin of the node that they replace, or that `heirs` names.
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
            forebear = fresh if fresh in graph.origins else (heirs or {}).get(fresh, old)
            if forebear in graph.origins:
                origins.setdefault(node, graph.origins[forebear])
        replaced[old] = merged[result]
    return Graph(tuple(replaced[output] for output in graph.outputs), origins)
