"""Evaluates a graph with NumPy: the pack step's engine, and the oracle for testing passes.

Tensors are held in their arithmetic type, so constant work is rounded once, when it is stored. Only a large weight
in a half type stays narrow, for as long as it is merely rearranged, since widening it whole would take gigabytes.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aitbuild.formats.arrays import Array, numpy_type
from aitbuild.formats.dtypes import FLOAT16_OVERFLOW, DType
from aitbuild.ir import graph as ir
from aitbuild.ir import loops, scalar
from aitbuild.ir.choosing import with_gathers
from aitbuild.ir.convolution import convolution_by_patches
from aitbuild.ir.graph import Node, ancestors
from aitbuild.ir.halves import product_with_half, widened
from aitbuild.ir.index import Atom, Coord, Index
from aitbuild.ir.quantised import dequantise_in_primitives, packed_matmul_in_primitives
from aitbuild.ir.sampling import sample
from aitbuild.ir.shapes import coords, flatten
from aitbuild.ir.suppression import suppress
from aitbuild.ir.winograd import Winograd, winograd_in_matmuls
from aitbuild.support.errors import Error

_LEAST_NARROW = 1 << 18  # elements


def _divide(a: Array, b: Array) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return np.power(a, b)
    return np.where((b >= 0) | (np.abs(a) == 1), np.power(a, np.where(b < 0, b & 1, b)), 0)


def _log_gamma(x: float) -> float:
    return math.inf if x <= 0 and (math.isinf(x) or x % 1 == 0) else math.lgamma(x)


_PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in scalar.COST if hasattr(np, name)},
    **{name: getattr(np, f"arc{name[1:]}") for name in scalar.COST if hasattr(np, f"arc{name[1:]}")},
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "bit_xor": np.bitwise_xor,
    "bit_not": np.invert,
    "div": _divide,
    "div_floor": np.floor_divide,
    "pow": _power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "erfc": np.vectorize(math.erfc, otypes=[np.float64]),
    "lgamma": np.vectorize(_log_gamma, otypes=[np.float64]),
}
_COMBINERS: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "logsumexp": np.logaddexp,
}
_DEFINITIONS: dict[type[ir.Op], Callable[[Node], Node]] = {  # of the ops that are computed through simpler ones
    ir.Convolution: convolution_by_patches,
    ir.Dequantise: dequantise_in_primitives,
    ir.QuantisedMatmul: packed_matmul_in_primitives,
    ir.StreamedMatmul: packed_matmul_in_primitives,
    Winograd: winograd_in_matmuls,
}
INDEX_OPERATORS = {"div": np.floor_divide, "mod": np.remainder, "min": np.minimum, "max": np.maximum}


def evaluate(
    roots: Sequence[Node],
    leaf: Callable[[Node], Array],
    dims: Mapping[Atom, int] | None = None,
    adjust: Callable[[Node, Array], Array] = lambda _, value: value,
    known: Mapping[Node, Array] | None = None,
) -> list[Array]:
    """The roots' values, each in its own type. `leaf` gives the value of an input or a weight.

    `adjust` sees each value that is computed outside a loop, and may replace it.
    It raises OverflowError if a root's type is checked and its value does not fit.
    """
    values = evaluate_unrounded(roots, leaf, dims, adjust, known)
    with np.errstate(all="ignore"):
        return [_stored(value, root.dtype) for root, value in zip(roots, values, strict=True)]


def evaluate_unrounded(
    roots: Sequence[Node],
    leaf: Callable[[Node], Array],
    dims: Mapping[Atom, int] | None = None,
    adjust: Callable[[Node, Array], Array] = lambda _, value: value,
    known: Mapping[Node, Array] | None = None,
) -> list[Array]:
    """The roots' values as they are held, which can be `known` to a later evaluation."""
    nodes = ancestors(roots, known or ())
    waiting = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    values = dict(known or {})
    with np.errstate(all="ignore"):
        for node in (node for node in nodes if node.region is None):
            if isinstance(node.op, ir.Loop):
                values[node] = _run_loop(node, nodes, values, dims or {})
                continue
            result = leaf(node) if isinstance(node.op, ir.LEAVES) else _compute(node, values, dims or {})
            if _stays_narrow(node, result):
                values[node] = result
            else:
                values[node] = adjust(node, np.asarray(result, numpy_type(node.dtype.arithmetic)))
            waiting.subtract(node.args)
            for arg in node.args:
                if not waiting[arg]:
                    values.pop(arg, None)
    return [values[root] for root in roots]


def evaluate_at_sizes(expr: scalar.Expr, dims: Mapping[Atom, Any]) -> Array:
    """An expression of the dims alone. Each dim has a number, or an array of them."""
    with np.errstate(all="ignore"):
        return _scalar(expr, [], lambda size: size.evaluate(dims, INDEX_OPERATORS), {})


def _run_loop(loop: Node, nodes: Sequence[Node], values: dict[Node, Array], dims: Mapping[Atom, int]) -> Any:
    """Gives the final values and the stacked ones."""

    def held(node: Node, value: Any) -> Array:
        return np.asarray(value, numpy_type(node.dtype.arithmetic))

    parts = loops.Parts.of(loop)
    body = [node for node in nodes if node.region is parts.region and not isinstance(node.op, ir.Carried)]
    steps = parts.region.steps.evaluate(dims)
    carried = [held(node, values[node.args[0]]) for node in parts.carried]
    stacked = [held(x, np.zeros([steps, *(size.evaluate(dims) for size in x.shape)])) for x in parts.collected]
    for step in range(steps):
        if parts.region.is_conditional and not carried[0]:
            break
        values.update(zip(parts.carried, carried, strict=True))
        inside = {**dims, parts.region: step}
        for node in body:
            if isinstance(node.op, ir.Loop):
                values[node] = _run_loop(node, nodes, values, inside)
            else:
                values[node] = held(node, _compute(node, values, inside))
        carried = [held(node, values[node]) for node in parts.following]
        for array, node in zip(stacked, parts.collected, strict=True):
            array[step] = values[node]
    return carried, stacked


def _stays_narrow(node: Node, value: Any) -> bool:
    is_rearranged = isinstance(node.op, ir.Weight | ir.View | ir.Concat)
    return is_rearranged and _is_narrow(node, value) and np.size(value) >= _LEAST_NARROW


def _is_narrow(node: Node, value: Array) -> bool:
    return node.dtype.is_half and value.itemsize == 2


def _operands(node: Node, values: Mapping[Node, Array]) -> list[Array]:
    """Widened, except where the operation copies them or widens them in parts."""
    args = [values[arg] for arg in node.args]
    is_narrow = [_is_narrow(arg, value) for arg, value in zip(node.args, args, strict=True)]
    match node.op:
        case ir.View(fill=fill) if fill is None or fill.value == 0:
            return args
        case ir.Gather():
            return args
        case ir.Concat() if all(is_narrow):
            return args
        case ir.Matmul() if not node.choices:
            is_narrow[1] = False
    return [widened(value) if narrow else value for value, narrow in zip(args, is_narrow, strict=True)]


def _stored(value: Array, dtype: DType) -> Array:
    if value.dtype == numpy_type(dtype):
        return value
    if dtype.is_checked and _overflows(value).any():
        raise OverflowError
    return np.asarray(value, numpy_type(dtype))


def _overflows(value: Array) -> Any:
    magnitude = np.abs(value)
    return (magnitude >= FLOAT16_OVERFLOW) & (magnitude < np.inf)


def _compute(node: Node, values: Mapping[Node, Array], dims: Mapping[Atom, int]) -> Any:
    if isinstance(node.op, ir.Final | ir.Stacked):
        finals, stacked = values[node.args[0]]
        return (finals if isinstance(node.op, ir.Final) else stacked)[node.op.number]
    args = _operands(node, values)
    shape = tuple(size.evaluate(dims) for size in node.shape)
    grid = np.indices(shape, sparse=True)
    variables: dict[Atom, Any] = {
        **dims,
        **{Coord(size, f"i{axis}"): grid[axis] for axis, size in enumerate(node.shape)},
    }

    def over_grid(value: Index) -> Any:
        return value.evaluate(variables, INDEX_OPERATORS)

    match op := node.op:
        case ir.Map():
            return np.broadcast_to(_scalar(op.expr, args, over_grid, {}), shape)
        case ir.View():
            strided = None if op.mask else _strided(node, op, args[0], dims)
            return _indexed(node, op, args[0], shape, over_grid) if strided is None else strided
        case ir.Concat():
            return np.concatenate(args, op.axis)
        case ir.Gather():
            return np.broadcast_to(args[0][_chosen(op, args[0], args[1:], grid)], shape)
        case ir.Scatter():
            result, updates = args[0].copy(), args[1]
            point = np.broadcast_arrays(updates, *_chosen(op, result, args[2:], np.indices(updates.shape, sparse=True)))
            if op.kind == "set":
                result[tuple(point[1:])] = updates
            else:
                _COMBINERS[op.kind].at(result, tuple(point[1:]), updates)
            return result
        case ir.Scan():
            return _COMBINERS[op.kind].accumulate(args[0], op.axis, np.float64 if node.dtype.kind == "float" else None)
        case ir.Sort() if op.descending:
            return shape[-1] - 1 - np.argsort(args[0][..., ::-1], kind="stable")[..., ::-1]
        case ir.Sort():
            return np.argsort(args[0], kind="stable")
        case ir.Assign():
            return args[1]
        case ir.Check():
            if not args[0].all():
                raise Error(op.message)
            return args[0]
        case ir.Reduce(kind="sum") if node.dtype.kind == "float":
            return args[0].sum(op.axes, np.float64, keepdims=True)
        case ir.Reduce(kind="max" | "min"):
            least, greatest = (-np.inf, np.inf) if node.dtype.kind == "float" else node.dtype.limits
            start = least if op.kind == "max" else greatest
            return _COMBINERS[op.kind].reduce(args[0], op.axes, keepdims=True, initial=start)
        case ir.Reduce():
            return getattr(np, op.kind)(args[0], axis=op.axes, keepdims=True)
        case ir.Suppress():
            return suppress(*args)
        case ir.Custom():
            raise Error(
                f"only the library can run the custom operator {op.name}, so its quantisation cannot be measured"
            )
        case ir.Sample():
            return sample(*args)
        case _ if node.choices or type(op) in _DEFINITIONS:
            operands = tuple(Node(ir.Input(number), (), x.shape, x.dtype) for number, x in enumerate(node.args))
            define = with_gathers if node.choices else _DEFINITIONS[type(op)]
            definition = define(Node(op, operands, node.shape, node.dtype.arithmetic))
            return evaluate([definition], lambda operand: args[operands.index(operand)], dims)[0]
        case ir.Matmul():
            return product_with_half(*args) if _is_narrow(node.args[1], args[1]) else args[0] @ args[1]
        case ir.Attention():
            query, key, value, bias = args
            scores = query @ np.swapaxes(key, -1, -2) * op.scale + bias
            peak = scores.max(-1, keepdims=True, initial=-np.inf)
            powers = np.exp(scores - peak)
            return np.where(peak == -np.inf, 0, powers / powers.sum(-1, keepdims=True)) @ value
    raise TypeError(f"{node} cannot be interpreted")


def _scalar(expr: scalar.Expr, args: list[Array], over_grid: Callable[[Index], Any], done: dict[Any, Array]) -> Array:
    if expr not in done:
        operands = [_scalar(operand, args, over_grid, done) for operand in expr.operands]
        result: Any
        match expr:
            case scalar.Const():
                result = expr.value
            case scalar.Operand():
                result = args[expr.number]
            case scalar.IndexValue():
                result = over_grid(expr.value)
            case scalar.Cast():
                result = operands[0].astype(numpy_type(expr.target))
                if expr.target.is_checked:
                    result = np.where(_overflows(operands[0]), operands[0], result)
            case scalar.Bits():
                result = operands[0].astype(numpy_type(expr.source)).view(numpy_type(expr.target))
            case scalar.Apply():
                result = _PRIMITIVES[expr.primitive](*operands)
        done[expr] = np.asarray(result).astype(numpy_type(expr.dtype), copy=False)
    return done[expr]


def _strided(node: Node, op: ir.View, source: Array, dims: Mapping[Atom, int]) -> Array | None:
    """The view without a copy, if its offset is linear in the coordinates."""
    offset = flatten(op.source, node.args[0].shape)
    if any(part.positions for atom in offset.atoms for part in atom.parts) or not source.size:
        return None
    axes: list[Atom] = [Coord(size, f"i{axis}") for axis, size in enumerate(node.shape)]
    origin = {**dims, **dict.fromkeys(axes, 0)}
    start = offset.evaluate(origin)
    strides = [(offset.evaluate({**origin, axis: 1}) - start) * source.itemsize for axis in axes]
    shape = [size.evaluate(dims) for size in node.shape]
    return np.lib.stride_tricks.as_strided(source.ravel()[start:], shape, strides, writeable=False)


def _indexed(
    node: Node, op: ir.View, source: Array, shape: tuple[int, ...], over_grid: Callable[[Index], Any]
) -> Array:
    if not source.size:
        return np.full(shape, op.fill.value if op.fill else 0)
    point = tuple(np.clip(over_grid(value), 0, size - 1) for value, size in zip(op.source, source.shape, strict=True))
    kept = _unchanged_last_axes(node, op)  # whose blocks NumPy copies whole
    leading = tuple(x.reshape(x.shape[: max(x.ndim - kept, 0)]) for x in map(np.asarray, point[: len(point) - kept]))
    result = np.broadcast_to(source[leading], shape)
    for condition in op.mask:
        result = np.where(over_grid(condition) >= 0, result, np.asarray(op.fill.value if op.fill else 0, result.dtype))
    return result


def _unchanged_last_axes(node: Node, op: ir.View) -> int:
    own, sizes = coords(node.shape), node.args[0].shape
    for count in range(min(len(sizes), node.rank), 0, -1):
        is_same = op.source[-count:] == own[-count:] and sizes[-count:] == node.shape[-count:]
        last = {atom for position in own[-count:] for atom in position.positions}
        if is_same and not any(last & position.positions for position in op.source[:-count]):
            return count
    return 0


def _chosen(
    op: ir.Gather | ir.Scatter, tensor: Array, indices: list[Array], grid: Sequence[Array]
) -> tuple[Array, ...]:
    remaining = iter(indices)
    return tuple(
        _checked(next(remaining), size, op.wraps) if axis is None else grid[axis]
        for axis, size in zip(op.axes, tensor.shape, strict=True)
    )


def _checked(indices: Array, size: int, wraps: bool) -> Array:
    outside = (indices >= size) | (indices < (-size if wraps else 0))
    if outside.any():
        raise Error(f"the model uses a tensor at index {indices[outside][0]}, but its size is {size}")
    return indices
