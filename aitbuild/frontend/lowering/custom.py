"""Operators that are linked from the user's own sources."""

from collections.abc import Sequence
from typing import Any

from aitbuild.formats.dtypes import INT64, DType
from aitbuild.frontend.lowering import shapes
from aitbuild.frontend.lowering.call import fixed
from aitbuild.frontend.tensors import UnsupportedError
from aitbuild.ir import views
from aitbuild.ir.counted import counts_in
from aitbuild.ir.graph import Custom, CustomArgument, CustomOutput, Node
from aitbuild.ir.index import ZERO, Index, const, product, round_up
from aitbuild.ir.scalar import Expr
from aitbuild.ir.shapes import Shape

_ALIGNMENT = 256


def lower(
    name: str, schema: Any, values: Sequence[Any], results: Sequence[tuple[DType, Shape]], scratch_bytes: int
) -> list[Node]:
    tensors: list[Node | None] = []
    arguments = []
    for declared, value in zip(schema.arguments, values, strict=True):
        if "Tensor" in str(declared.type):
            tensors += value if isinstance(value, list) else [value]
        else:
            arguments.append(_argument(declared.name, value))
    given = tuple(x for x in tensors if x is not None)
    numbers = (x for argument in arguments for x in argument.numbers if isinstance(x, Index))
    if any(map(counts_in, (*numbers, *(size for x in given for size in x.shape)))):
        raise UnsupportedError(
            "a linked operator cannot take a size that depends on the data; call it before selecting"
        )
    outputs, end = [], ZERO
    for dtype, shape in results:
        outputs.append(CustomOutput(dtype, shape, end))
        end += round_up(product(shape) * dtype.size, _ALIGNMENT)
    unit = results[0][0] if len({dtype for dtype, _ in results}) == 1 else INT64
    op = Custom(
        name, tuple(x.dtype if x else None for x in tensors), tuple(arguments), tuple(outputs), end, scratch_bytes
    )
    block = Node(op, given, ((end + round_up(const(scratch_bytes + 1), _ALIGNMENT)) // unit.size,), unit)
    return [_output(block, output) for output in outputs]


def _argument(name: str, value: Any) -> CustomArgument:
    def number(item: Any) -> Index | float:
        if isinstance(item, Index | int):
            return item if isinstance(item, Index) else const(item)
        if isinstance(item, str) or item is None:
            raise UnsupportedError(f"its argument {name}, which is a list of other things than numbers")
        return float(fixed(item, f"its argument {name}, a float"))

    if isinstance(value, Index | int | float | list | Node | Expr):
        return CustomArgument(name, tuple(map(number, value if isinstance(value, list) else [value])), None)
    return CustomArgument(name, (), None if value is None else str(value))


def _output(block: Node, output: CustomOutput) -> Node:
    size = output.dtype.size
    if output.dtype != block.dtype:
        block = shapes.reinterpreted(block, (block.size * (block.dtype.size // size),), output.dtype)
    return views.reshape(views.narrow(block, 0, output.offset // size, product(output.shape)), output.shape)
