"""The base class of every kernel kind.

The class is the kind: it says which nodes it takes and how their operands must lie. An instance is one kernel's spec:
what it computes, with no choice of tiles yet.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from aitbuild.codegen.renderer import Symbols
from aitbuild.codegen.source import Generated
from aitbuild.formats.dtypes import DType
from aitbuild.ir.graph import Node, Op
from aitbuild.ir.index import Atom, Coord, Index
from aitbuild.ir.scalar import COST, Apply, Expr, loads, walk
from aitbuild.manifest.lock import Parameters

if TYPE_CHECKING:
    from aitbuild.kernels.common.capabilities import Capabilities
    from aitbuild.kernels.common.resolver import Resolver

Sizes = Mapping[Atom, int]  # the dims of one call


@dataclass(frozen=True)
class Domain:
    """The points that a kernel visits. Its expressions are in terms of these three coordinates."""

    batches: Index
    rows: Index
    columns: Index

    @property
    def batch(self) -> Coord:
        return Coord(self.batches, "batch")

    @property
    def row(self) -> Coord:
        return Coord(self.rows, "row")

    @property
    def column(self) -> Coord:
        return Coord(self.columns, "column")

    @property
    def all_rows(self) -> Index:
        """The rows of all batches, by which a kernel's candidate is chosen."""
        return self.batches * self.rows

    def as_text(self, symbols: Symbols) -> dict[str, str]:
        symbols.size(self.all_rows * self.columns)  # skeletons count points in the index type
        return {name: symbols.size(getattr(self, name)) for name in ("batches", "rows", "columns")}


@dataclass(frozen=True)
class Store:
    target: Node
    offset: Index
    value: Expr


@dataclass(frozen=True)
class Reduction:
    kind: str
    value: Expr


@dataclass(frozen=True)
class Partial:
    """An anchor's result reduced in pieces: [batches, rows, pieces] along a row, else [batches, pieces, columns]."""

    kind: str
    along_row: bool
    target: Node
    value: Expr


@dataclass(frozen=True)
class Candidate:
    """One way in which a kernel can do its work. Lock files name candidates, so none is ever taken off its list."""

    @property
    def parameters(self) -> Parameters:
        """As a lock file has them. Defaults are left out, so that a new field changes no old entry's meaning."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.metadata.get("key", field.name): value for field, value in values if value != field.default}


@dataclass(frozen=True, eq=False)
class Spec(ABC):
    ops: ClassVar[tuple[type[Op], ...]] = ()  # that the kind is built around
    in_memory: ClassVar[tuple[str, ...]] = ()  # the operands that must be stored; each other one is a prologue
    has_epilogue: ClassVar[bool] = True  # whether later nodes may join the kernel
    main_loops: ClassVar[tuple[str, ...]] = ()  # the files in static/ that only a library with this kind needs
    has_pairs: ClassVar[bool] = False  # whether its epilogue can read a second column, and carry out a scatter

    domain: Domain
    stores: tuple[Store, ...]

    @classmethod
    def takes(cls, anchor: Node) -> bool:
        return isinstance(anchor.op, cls.ops)

    @classmethod
    def stored_names(cls, anchor: Node) -> tuple[str, ...]:
        return cls.in_memory

    @classmethod
    def legalise(cls, anchor: Node, stored_as: DType, machine: Capabilities) -> Node:
        """The anchor, or the same in other nodes where this kind cannot compute it well."""
        return anchor

    @classmethod
    def lay_out(cls, anchor: Node, machine: Capabilities) -> Node:
        """The anchor, with each operand that is in memory in the type and the layout that the kernel reads."""
        return anchor

    @classmethod
    def piece(cls, anchor: Node, machine: Capabilities) -> tuple[int, int] | None:
        """The rows and the columns that its epilogue can reduce to one value, or None if it reduces nothing."""
        return None

    @classmethod
    def reduces_lines(cls, anchor: Node) -> bool:
        """Whether its epilogue can reduce each line of an image to one value for each channel."""
        return False

    @classmethod
    @abstractmethod
    def specify(cls, work: Resolver, machine: Capabilities) -> Spec: ...

    @abstractmethod
    def words(self) -> list[str]:
        """The start of its description: the kind's name, and then what decides which candidate is best."""

    @abstractmethod
    def generate(self, machine: Capabilities) -> Generated: ...

    def with_sibling(self, later: Spec, private: Container[Node]) -> Spec | None:
        """One kernel that does a later one's work too. Nothing else needs the `private` tensors."""
        return None

    def with_prologue(self, earlier: Spec, private: Container[Node], machine: Capabilities) -> Spec | None:
        """One kernel that first does an earlier one's work. Nothing else needs the `private` tensors."""
        return None

    def candidates(self, machine: Capabilities, sizes: Sizes) -> Sequence[Candidate]:
        """The best guess for these sizes comes first. A kernel with nothing to choose has none."""
        return ()

    def candidates_of_its_like(self, machine: Capabilities) -> Sequence[Candidate]:
        """Those that only some kernels of this description have, though all share one entry in a lock file."""
        return ()

    def shared_bytes(self, candidate: Any) -> int:
        """The shared memory that a block asks for when it is launched."""
        return 0

    def operations(self, sizes: Sizes) -> int:
        """An anchor's multiplications and additions, masked or not. For other kernels, their primitives."""
        each = sum(isinstance(part, Apply) for part in walk(*self.expressions))
        return int((self.domain.all_rows * self.domain.columns * each).evaluate(sizes))

    @property
    def whole_operands(self) -> list[Node]:
        """The tensors that the skeleton itself reads."""
        return []

    @property
    def streamed_weights(self) -> Node | None:
        """A constant whose reading takes much of the kernel's time, and which tuning therefore keeps cold."""
        return None

    @property
    def expressions(self) -> list[Expr]:
        """All that its generated code evaluates."""
        return [store.value for store in self.stores]

    @property
    def written(self) -> list[Node]:
        return [store.target for store in self.stores]

    @cached_property
    def read(self) -> list[Node]:
        return self.whole_operands + [read.source for read in loads(*self.expressions)]

    @cached_property
    def description(self) -> str:
        """This is a lock file's key, and so a part of its format. It holds no name that a model chose."""
        costly = {x.primitive for x in walk(*self.expressions) if isinstance(x, Apply) and COST[x.primitive] > 1}
        reads = {read.source for read in loads(*self.expressions)}
        counts = [f"columns={size_word(self.domain.columns)}", f"reads={len(reads)}", f"writes={len({*self.written})}"]
        return " ".join([*self.words(), *counts, *sorted(costly)])

    def bytes_moved(self, sizes: Sizes) -> dict[Node, int]:
        """Each tensor once, or as much of it as the kernel can touch, as with an embedding."""
        points, whole = (self.domain.all_rows * self.domain.columns).evaluate(sizes), self.whole_operands
        counts = {node: node.size.evaluate(sizes) for node in (*self.read, *self.written)}
        return {x: (count if x in whole else min(count, points)) * x.dtype.size for x, count in counts.items()}


def size_word(size: Index) -> str:
    return str(size) if size.is_const else "n"
