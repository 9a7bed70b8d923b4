"""What a back end tells the passes, the scheduler and the kernel kinds about its machine."""

from collections.abc import Callable
from dataclasses import dataclass, field

from aitbuild.formats.dtypes import DType
from aitbuild.ir.graph import Node
from aitbuild.kernels.common.layouts import in_rows
from aitbuild.kernels.common.spec import Spec
from aitbuild.kernels.common.tilings import Tilings
from aitbuild.manifest.target import Costs


@dataclass(frozen=True)
class MatmulUnit:
    """What the main loops for one width of float ask for and offer."""

    pack: Callable[[Node, DType], Node]  # lays out the right operand: see layouts.py
    row_alignment: int  # in elements
    deepest: int  # the most terms that one accumulator may take before its rounding errors show
    piece: tuple[int, int]  # the rows and the columns that an epilogue reduces to one value
    activations: DType | None = None  # the type in which it reads them, if that is not their own
    tilings: Tilings = field(default_factory=Tilings)

    def rows_of(self, a: Node, dtype: DType) -> Node:
        """Lays out the left operand of a matmul of that type."""
        return in_rows(a, self.activations or dtype, self.row_alignment)


@dataclass(frozen=True)
class CodeUnit:
    """What the main loops for quantised weights ask for and offer."""

    pack: Callable[[Node, DType], Node]  # lays out the codes
    pack_scales: Callable[[Node, DType], Node]  # and the zeros
    activations: tuple[str, ...] = ()  # the formats in which it can multiply activations by codes directly
    takes_groups: bool = False  # whether it can do so with int4 codes, and with a scale for each group
    tilings: Tilings = field(default_factory=Tilings)  # of a GPU's main loop that widens codes to halves
    float_tilings: Tilings = field(default_factory=Tilings)  # and of the one that widens them to floats


@dataclass(frozen=True)
class Capabilities:
    anchor_kinds: tuple[type[Spec], ...]  # a node gets the first that takes it
    loop_kind: type[Spec]  # for a kernel with no anchor
    skeletons: str  # the folder in static/ that has those of scans, sorts and scatters
    float_unit: MatmulUnit
    half_unit: MatmulUnit
    codes: CodeUnit

    # The rest are a GPU's.
    main_loops: str = ""  # the path of a matrix unit's skeleton in static/, with {} for its name
    tf32_tilings: Tilings | None = None  # the float unit's where it may round its operands; None if it cannot
    has_wgmma: bool = False
    has_async_copies: bool = False  # from memory to a block's shared memory
    few_rows: int = 0  # the most rows, or queries, for which it has kernels of their own: see passes/few_rows.py
    prefetches_weights: bool = False  # see library/prefetching.py
    has_narrow_indices: bool = False  # whether 32-bit indices are worth using where they are safe
    splits_long_rows: bool = False  # see schedule/long_rows.py
    wave_width: int = 1
    multiprocessors: int = 1
    shared_memory_bytes: int = 0  # the most that one block can have
    later_shared_bytes: int | None = None  # the least that a later GPU offers, if the kernels run on those too
    costs: Costs = field(default_factory=Costs)

    def unit(self, dtype: DType) -> MatmulUnit:
        return self.half_unit if dtype.size <= 2 else self.float_unit

    def kind_for(self, node: Node) -> type[Spec] | None:
        """None for a node that needs no skeleton of its own."""
        return next((kind for kind in self.anchor_kinds if kind.takes(node)), None) if node.op.operands else None

    def stored_operands(self, node: Node) -> list[Node]:
        """The tensors that must be in memory for a node's kernel."""
        kind = self.kind_for(node)
        named = [node.operand(name).base for name in node.op.operands if kind and name in kind.stored_names(node)]
        return [*named, node.choices.base] if node.choices else named
