"""What a kernel is, in words, and how much work a call of it is."""

from aitbuild.ir.graph import Node
from aitbuild.ir.index import Index
from aitbuild.ir.scalar import COST, Apply, Cast, loads, walk
from aitbuild.schedule import specs
from aitbuild.schedule.specs import Sizes, Spec


def kind_of(spec: Spec) -> str:
    match spec:
        case specs.MatmulSpec():
            return "convolution" if spec.patches else "matmul"
        case specs.LoopSpec():
            return "reduction" if spec.reductions else "pointwise"
    return type(spec).__name__.removesuffix("Spec").lower()


def describe(spec: Spec) -> str:
    """This is a lock file's key, and so a part of its format. It holds no name that a model chose."""

    def size(value: Index) -> str:
        return str(value) if value.is_const else "n"

    words = [kind_of(spec)]
    match spec:
        case specs.MatmulSpec():
            words += [spec.dtype.name, f"depth={size(spec.depth)}"]
            words += [f"taps={spec.patches.taps.extent}"] if spec.patches else []
        case specs.AttentionSpec():
            words += [spec.dtype.name, f"head={spec.head}", f"keys={size(spec.scores.columns)}"]
        case specs.LoopSpec():
            words += sorted({node.dtype.name for node in specs.tensors_written(spec)})
            kinds = [reduction.kind for reduction in spec.reductions if not _corrects_a_mean(reduction, spec)]
            words += ["+".join(kinds)] if kinds else []
    values = specs.expressions(spec)
    costly = sorted({x.primitive for x in walk(*values) if isinstance(x, Apply) and COST[x.primitive] > 1})
    words += [f"columns={size(spec.domain.columns)}", f"reads={len({read.source for read in loads(*values)})}"]
    return " ".join([*words, f"writes={len(set(specs.tensors_written(spec)))}", *costly])


def _corrects_a_mean(reduction: specs.Reduction, spec: specs.LoopSpec) -> bool:
    """The sum of a norm's deviations. Lock files describe a norm without it."""
    value = reduction.value
    while isinstance(value, Cast):
        value = value.value
    if reduction.kind != "sum" or not isinstance(value, Apply) or value.primitive != "sub":
        return False
    return any(other.kind == "sum" and other.value is value.args[0] for other in spec.reductions)


def operations(spec: Spec, sizes: Sizes) -> int:
    """An anchor's multiplications and additions, masked or not. For other kernels, their primitives."""
    each: Index | int
    match spec:
        case specs.MatmulSpec():
            columns, each = spec.domain.columns, 2 * spec.depth
        case specs.DepthwiseSpec():
            columns, each = spec.domain.columns, 2 * spec.patches.taps.extent
        case specs.WinogradSpec():
            return 2 * 16 * spec.patches.channels * int((spec.tiles * spec.domain.columns).evaluate(sizes))
        case specs.AttentionSpec():
            columns, each = spec.scores.columns, 2 * (spec.head + spec.domain.columns)
        case _:
            columns, each = spec.domain.columns, sum(isinstance(x, Apply) for x in walk(*specs.expressions(spec)))
    return int((spec.domain.batches * spec.domain.rows * columns * each).evaluate(sizes))


def bytes_moved(spec: Spec, sizes: Sizes) -> dict[Node, int]:
    """Each tensor once, or as much of it as the kernel can touch, as with an embedding."""
    points = (spec.domain.batches * spec.domain.rows * spec.domain.columns).evaluate(sizes)
    whole = specs.operands(spec)
    counts = {node: node.size.evaluate(sizes) for node in (*specs.tensors_read(spec), *specs.tensors_written(spec))}
    return {node: (count if node in whole else min(count, points)) * node.dtype.size for node, count in counts.items()}
