"""The graph: immutable nodes, each one tensor, defined by an op on other nodes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar

from aitbuild.formats.dtypes import DType
from aitbuild.ir.index import Dim, Index, product
from aitbuild.ir.interning import Interned
from aitbuild.ir.scalar import Const, Expr, walk
from aitbuild.ir.shapes import Point, Shape


class Region(Dim):
    """The body of a loop. In an index expression it stands for the number of the step."""

    steps: Index
    parent: Region | None  # the region that holds the loop
    # Whether its first carried value says if it goes on. A step changes nothing once that is false.
    is_conditional: bool

    @cached_property
    def steps_run(self) -> Index:
        """A host that can read the condition leaves out the steps that change nothing."""
        return Dim(f"{self.name}.run", 0, self.steps.high).as_index if self.is_conditional else self.steps

    @cached_property
    def chain(self) -> tuple[Region, ...]:
        """The regions that hold it, from the outermost, and then itself."""
        return (*self.parent.chain, self) if self.parent else (self,)


class Op(Interned):
    """Index expressions in an op are written in terms of `coords(node.shape)`."""

    operands: ClassVar[tuple[str, ...]] = ()  # the names of its first arguments
    noun: ClassVar[str] = "an operator"  # for messages

    @property
    def indices(self) -> tuple[Index, ...]:
        return ()

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        """Those from whose steps its result differs, even if its arguments do not."""
        return tuple({atom: None for value in self.indices for atom in value.atoms if isinstance(atom, Region)})


class Input(Op):
    position: int
    function: str = ""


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

    @cached_property
    def indices(self) -> tuple[Index, ...]:
        return tuple(value for part in walk(self.expr) for value in part.indices)


class View(Op):
    """The argument's element at `source`, or `fill` where one of the `mask` expressions is negative."""

    source: Point
    inverse: Point | None  # if the view only rearranges: where the argument's general point lands
    mask: tuple[Index, ...]
    fill: Const | None

    @property
    def indices(self) -> tuple[Index, ...]:
        return self.source + self.mask


class Concat(Op):
    axis: int


class Gather(Op):
    """Elements of the first argument, chosen by the others, which have the node's shape."""

    axes: tuple[int | None, ...]  # for each axis of the source: the node's axis that it follows, or None if chosen
    wraps: bool  # negative indices count from the end


class Scatter(Op):
    """The first argument, with the second's elements combined into it in order, at places that the others choose."""

    operands = ("base", "updates")
    noun = "a scatter"

    kind: str  # "set", or one of REDUCTIONS
    axes: tuple[int | None, ...]  # for each axis of the node: the second argument's axis that it follows, or None
    wraps: bool


class Scan(Op):
    """At each position along the axis, the reduction of the elements up to and including it."""

    operands = ("values",)
    noun = "a scan"

    kind: str  # "logsumexp", or one of REDUCTIONS
    axis: int


class Sort(Op):
    """The positions that put each row in order. Ties keep theirs, and NaN is the greatest value."""

    operands = ("keys",)
    noun = "a sort"

    descending: bool
    count: Index  # only this many of each row are defined

    @property
    def indices(self) -> tuple[Index, ...]:
        return (self.count,)


class Sample(Op):
    """One token drawn from each row of logits [rows, tokens], as [rows, 1]: see ir/sampling.py."""

    operands = ("logits", "settings", "keys")
    noun = "sampling"


class Suppress(Op):
    """Non-maximum suppression: whether each of the first `count` boxes [N, 4] is kept.

    One is dropped if an earlier one of its group is kept, and their intersection over union exceeds the threshold.
    """

    operands = ("boxes", "groups", "threshold", "count")
    noun = "non-maximum suppression"


class CustomArgument(Interned):
    name: str
    numbers: tuple[Index | float, ...]
    text: str | None


class CustomOutput(Interned):
    dtype: DType
    shape: Shape
    offset: Index  # in bytes


class Custom(Op):
    """The user's own code, which only a library can run. The node is a vector of its outputs and its scratch space."""

    noun = "a custom operator"

    name: str
    inputs: tuple[DType | None, ...]  # None for a tensor that is not given, and so is no argument of the node
    arguments: tuple[CustomArgument, ...]
    outputs: tuple[CustomOutput, ...]
    scratch_offset: Index
    scratch_bytes: int

    @property
    def operands(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"input {number}" for number, dtype in enumerate(self.inputs) if dtype)


class Reduce(Op):
    """Reduced axes stay, with size 1."""

    kind: str  # one of REDUCTIONS
    axes: tuple[int, ...]


class Pieces(Op):
    """The parts of a reduction that a kernel has begun. The scheduler adds these: see schedule/partials.py."""

    kind: str  # one of REDUCTIONS


class Matmul(Op):
    """[..., M, K] by [..., K, N]. Both have the node's rank; a batch axis of size 1 is broadcast."""

    operands = ("a", "b")
    noun = "a matmul"


class Attention(Op):
    """softmax(Q K^T * scale + bias) V for Q, K, V and bias; a row with no finite score gives zeros."""

    operands = ("query", "key", "value", "bias")
    noun = "attention"

    scale: float


class SplitAttention(Attention):
    """Attention of few queries over many keys, in a schedule for such calls: see passes/few_rows.py."""


class Coding(Interned):
    """How a matrix of weights is quantised. Each weight is `(code - zero) * scale`."""

    format: str  # of the codes: "int8", "int4" or "fp8"
    group: int  # how many neighbours along the depth share a scale and a zero; 0 if all do
    has_zeros: bool

    def __str__(self) -> str:
        return self.format + (f"/{self.group}" if self.group else "") + ("+zeros" if self.has_zeros else "")


class Dequantise(Op):
    """Weights [N, K], from their codes [N, K], their scales [N, groups] and any zeros [N, groups]."""

    coding: Coding


class Unpacked(Map):
    """Quantised weights, computed from their packed codes wherever one is read. It is never stored whole."""


class PackedMatmul(Op):
    """[M, K] by constant weights, which are as they lie in memory: see ir/quantised.py.

    Quantised ones have codes in place of `b`. Scales that a whole column shares are left to the epilogue.
    """

    noun = "a matmul"

    coding: Coding | None

    @property
    def operands(self) -> tuple[str, ...]:  # type: ignore[override]
        if self.coding is None or not self.coding.group:
            return ("a", "b")
        return ("a", "b", "scales", "zeros") if self.coding.has_zeros else ("a", "b", "scales")


class QuantisedMatmul(PackedMatmul):
    """With any number of rows. `a` may hold codes too, of the weights' kind."""


class StreamedMatmul(PackedMatmul):
    """With few rows, in a schedule for such calls: see passes/few_rows.py."""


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
    A tap is one position of the filter.
    """

    operands = ("image", "weights")
    noun = "a convolution"

    slides: tuple[Slide, ...]
    space: Shape  # of the result
    is_depthwise: bool

    @property
    def terms(self) -> int:
        """How many weights join one input channel to one output channel."""
        return math.prod(slide.size for slide in self.slides)


class Carried(Op):
    """Inside a loop: the argument in the first step, and then what the step before passed on."""

    region: Region
    number: int

    @cached_property
    def regions(self) -> tuple[Region, ...]:
        return (self.region,)


class Loop(Op):
    """Runs its region's steps. It has no elements, and is read only by `Final` and `Stacked`.

    The arguments are its `Carried` nodes, then what a step passes on for each, then the values that it collects.
    """

    region: Region
    carried: int  # how many values


class Final(Op):
    """After the loop that is its argument: what the last step passed on for one of the carried values."""

    number: int


class Stacked(Op):
    """After the loop that is its argument: one of the collected values at every step, as [steps, ...]."""

    number: int


class Assign(Op):
    """When the call ends, the first argument, an input or a state, takes the value of the second."""


class Check(Op):
    """The call fails with the message unless the argument, which has one element, is true."""

    message: str


UNBOUNDED = 2**31 - 1  # the steps of a loop whose bound is not stated
REDUCTIONS = ("sum", "prod", "max", "min")
LEAVES = (Input, Weight, State, Packed)
ANCHORS = (Matmul, Convolution, Attention)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    op: Op
    args: tuple[Node, ...]
    shape: Shape
    dtype: DType  # how the tensor is stored, if it is; rounding that the model asks for is a Cast
    region: Region | None = field(init=False)  # the innermost loop from whose steps its value differs

    def __post_init__(self) -> None:
        object.__setattr__(self, "region", _region_of(self.op, self.args))

    def operand(self, name: str) -> Node:
        return self.args[self.op.operands.index(name)]

    @property
    def choices(self) -> Node | None:
        """Of a matmul or an attention that picks each batch's matrices from a table: see ir/choosing.py."""
        has_further = isinstance(self.op, Matmul | Attention) and len(self.args) > len(self.op.operands)
        return self.args[-1] if has_further else None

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


def _region_of(op: Op, args: tuple[Node, ...]) -> Region | None:
    if isinstance(op, Loop):
        return op.region.parent
    regions = [*op.regions, *(arg.region for arg in args if arg.region)]
    return max(regions, key=lambda region: len(region.chain)) if regions else None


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


def is_same(one: Node, other: Node) -> bool:
    """Whether they are the same small computation, though perhaps made twice."""
    if (one.op, one.shape, one.dtype, len(one.args)) != (other.op, other.shape, other.dtype, len(other.args)):
        return False
    return one is other or all(map(is_same, one.args, other.args))


def with_args(node: Node, args: tuple[Node, ...]) -> Node:
    return node if args == node.args else Node(node.op, args, node.shape, node.dtype)


def with_operands(node: Node, **operands: Node) -> Node:
    named = tuple(operands.get(name, node.operand(name)) for name in node.op.operands)
    return with_args(node, named + node.args[len(named) :])


def rewrite(graph: Graph, rule: Callable[[Node, Node], Node], provenance: Mapping[Node, Node] | None = None) -> Graph:
    """Replace each node by `rule(old, new)`, where `new` is `old` on the replaced arguments.

    Equal nodes are merged, and new ones take the origin of the node that they replace, or that `provenance` names.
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
            source = fresh if fresh in graph.origins else (provenance or {}).get(fresh, old)
            if source in graph.origins:
                origins.setdefault(node, graph.origins[source])
        replaced[old] = merged[result]
    return Graph(tuple(replaced[output] for output in graph.outputs), origins)
