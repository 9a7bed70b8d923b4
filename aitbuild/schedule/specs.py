"""What each kernel computes, in the terms that code generation needs and with no choice of tiles yet."""

from collections.abc import Mapping
from dataclasses import dataclass

from aitbuild.formats.dtypes import DType
from aitbuild.ir.access import Rows
from aitbuild.ir.graph import Node, Slide
from aitbuild.ir.index import Atom, Coord, Index
from aitbuild.ir.scalar import Expr, from_index, loads
from aitbuild.ir.shapes import Shape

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
    is_across_rows: bool = False  # on a CPU: neighbours in memory are rows of one batch, which then share a vector


@dataclass(frozen=True)
class Partial:
    """A matmul's result reduced in pieces: [batches, rows, pieces] along a row, else [batches, pieces, columns]."""

    kind: str
    along_row: bool
    target: Node
    value: Expr


@dataclass(frozen=True)
class WindowAxis:
    slide: Slide
    extent: Index  # of the image
    results: Index


@dataclass(frozen=True)
class Patches:
    """A convolution's rows, read from the image. Each is `taps` runs of `channels`: see static/kernels/patches.h."""

    channels: int
    taps: Coord
    corner: Index  # of a row's window
    outside: Expr  # for a row: a bit for each tap along each axis that misses the image
    reach: Index  # from the corner to a tap
    bits: Expr  # for a tap: its bit along each axis
    axes_for_tma: tuple[WindowAxis, ...]  # down and across, if sm_90's copy engine can read the patches


@dataclass(frozen=True)
class MatmulSpec:
    domain: Domain
    stores: tuple[Store, ...]
    dtype: DType
    depth: Index
    a: Rows
    b: Rows  # packed, so only its start has the usual meaning
    patches: Patches | None
    partials: tuple[Partial, ...]


@dataclass(frozen=True)
class DepthwiseSpec:
    """The domain's rows are the pixels, and its columns the channels."""

    domain: Domain
    stores: tuple[Store, ...]
    a: Rows
    b: Rows
    patches: Patches
    axes: tuple[WindowAxis, ...]


@dataclass(frozen=True)
class WinogradSpec:
    """The domain's rows are the pixels, and the patches' rows the tiles of 2x2 pixels."""

    domain: Domain
    stores: tuple[Store, ...]
    a: Rows
    b: Rows
    patches: Patches
    space: Shape
    tiles: Index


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


@dataclass(frozen=True)
class ScanSpec:
    """Along each row. The stores read the running result as their accumulator."""

    domain: Domain
    stores: tuple[Store, ...]
    kind: str
    value: Expr
    is_innermost: bool  # whether neighbouring columns are neighbours in memory


@dataclass(frozen=True)
class SortSpec:
    domain: Domain
    target: Node
    key: Expr
    descending: bool
    count: Index


@dataclass(frozen=True)
class ScatterSpec:
    """Two rows never write to the same place. The columns of one may, and so take effect in order."""

    domain: Domain
    kind: str
    update: Store
    base: Node  # whose memory the update's target takes over


AnchorSpec = MatmulSpec | DepthwiseSpec | WinogradSpec | AttentionSpec
Spec = LoopSpec | AnchorSpec | ScanSpec | SortSpec | ScatterSpec


def tensors_written(spec: Spec) -> list[Node]:
    if isinstance(spec, SortSpec):
        return [spec.target]
    partials = spec.partials if isinstance(spec, MatmulSpec) else ()
    return [store.target for store in _stores(spec)] + [partial.target for partial in partials]


def tensors_read(spec: Spec) -> list[Node]:
    return operands(spec) + [read.source for read in loads(*expressions(spec))]


def operands(spec: Spec) -> list[Node]:
    """The tensors that the skeleton itself reads."""
    match spec:
        case MatmulSpec() | DepthwiseSpec() | WinogradSpec():
            return [spec.a.source, spec.b.source]
        case AttentionSpec():
            return [spec.query.source, spec.key.source, spec.value.source]
        case ScatterSpec():
            return [spec.base]
    return []


def expressions(spec: Spec) -> list[Expr]:
    values = [store.value for store in _stores(spec)]
    match spec:
        case LoopSpec():
            values += (reduction.value for reduction in spec.reductions)
        case MatmulSpec():
            values += (partial.value for partial in spec.partials)
        case AttentionSpec():
            values.append(spec.bias)
        case ScanSpec():
            values.append(spec.value)
        case SortSpec():
            values.append(spec.key)
        case ScatterSpec():
            values.append(from_index(spec.update.offset))
    return values


def _stores(spec: Spec) -> tuple[Store, ...]:
    match spec:
        case LoopSpec():
            return spec.stores + spec.row_stores
        case ScatterSpec():
            return (spec.update,)
        case SortSpec():
            return ()
    return spec.stores
