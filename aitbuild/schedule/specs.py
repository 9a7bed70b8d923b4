"""What each kernel computes, in the terms that code generation needs and with no choice of tiles yet."""

from dataclasses import dataclass

from aitbuild.dtypes import DType
from aitbuild.ir.access import Rows
from aitbuild.ir.graph import Node
from aitbuild.ir.index import Coord, Index
from aitbuild.ir.scalar import Expr, loads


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
class LoopSpec:
    """For each row: the reductions over its columns in turn, then the stores."""

    domain: Domain
    stores: tuple[Store, ...]
    reductions: tuple[Reduction, ...]
    row_stores: tuple[Store, ...]  # once for each row


@dataclass(frozen=True)
class MatmulSpec:
    domain: Domain
    stores: tuple[Store, ...]
    dtype: DType
    depth: Index
    a: Rows
    b: Rows  # packed, so only its start has the usual meaning


@dataclass(frozen=True)
class AttentionSpec:
    """The domain's rows are the queries, and its columns the values' head."""

    domain: Domain
    stores: tuple[Store, ...]
    dtype: DType
    scores: Domain
    head: int
    scale: float
    bias: Expr  # over `scores`
    query: Rows
    key: Rows
    value: Rows


Spec = LoopSpec | MatmulSpec | AttentionSpec


def all_stores(spec: Spec) -> tuple[Store, ...]:
    return spec.stores + spec.row_stores if isinstance(spec, LoopSpec) else spec.stores


def tensors_read(spec: Spec) -> list[Node]:
    values = [store.value for store in all_stores(spec)]
    operands: tuple[Rows, ...] = ()
    match spec:
        case LoopSpec():
            values += (reduction.value for reduction in spec.reductions)
        case MatmulSpec():
            operands = spec.a, spec.b
        case AttentionSpec():
            operands = spec.query, spec.key, spec.value
            values.append(spec.bias)
    return [operand.source for operand in operands] + [read.source for read in loads(*values)]
