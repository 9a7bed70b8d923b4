"""Quantised weights: what they mean, and how their codes share bytes.

Codes are signed. Each 8 neighbouring int4 codes fill a 32-bit word, in which code k has the nibble k / 2 + k % 2 * 4.
A GPU then gets two neighbours as a pair of halves with one mask.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from aitbuild.formats.dtypes import FLOAT32, INT8, DType
from aitbuild.ir import ops, views
from aitbuild.ir.elements import through_views
from aitbuild.ir.graph import Coding, Dequantise, Node, PackedMatmul, QuantisedMatmul, Unpacked
from aitbuild.ir.index import ZERO, Index, ceil_div, const, round_up
from aitbuild.ir.scalar import Expr, Load, Operand, apply, cast, from_index
from aitbuild.ir.shapes import Shape, coords

DEPTH_MULTIPLE = 32  # to which packed codes are padded with zeros
GROUP_MULTIPLE = 8

Layout = Callable[[Node, DType], Node]


@dataclass(frozen=True)
class Quantised:
    """A matrix with a row for each output."""

    coding: Coding
    parts: tuple[Node, ...]  # as `Dequantise` has them

    @classmethod
    def of(cls, node: Node) -> Self:
        assert isinstance(node.op, Dequantise)
        return cls(node.op.coding, node.args)

    @classmethod
    def under(cls, b: Node) -> Self | None:
        """The matrix whose transpose a matmul's right operand is, if that is quantised."""
        if not isinstance(b.base.op, Dequantise) or (first := first_output(b, depth_axis=1)) is None:
            return None
        return cls(b.base.op.coding, tuple(views.narrow(x, 0, first, b.shape[1]) for x in b.base.args))

    @classmethod
    def joined(cls, matrices: Sequence[Self]) -> Self:
        """One above the other. All have the same coding."""
        return cls(matrices[0].coding, tuple(ops.concat(x, 0) for x in zip(*(x.parts for x in matrices), strict=True)))

    def node(self, dtype: DType) -> Node:
        return Node(Dequantise(self.coding), self.parts, self.parts[0].shape, dtype)

    def packed(self, for_codes: Layout, for_scales: Layout) -> "PackedWeights":
        codes, scales, *zeros = self.parts
        padded = _padded(codes, round_up(codes.shape[1], DEPTH_MULTIPLE))
        stored = for_codes(
            views.transpose(_in_nibbles(padded) if self.coding.format == "int4" else padded), codes.dtype
        )
        if not self.coding.group and not zeros:
            return PackedWeights(self.coding, stored, (views.transpose(scales),))
        coding = Coding(self.coding.format, self.coding.group or int(padded.shape[1]), self.coding.has_zeros)
        groups = ceil_div(padded.shape[1], coding.group)
        per_group = (for_scales(views.transpose(_padded(x, groups)), x.dtype) for x in (scales, *zeros))
        return PackedWeights(coding, stored, tuple(per_group))


@dataclass(frozen=True)
class PackedWeights:
    """Each part has a column for each output."""

    coding: Coding
    codes: Node  # in bytes
    per_group: tuple[Node, ...]  # the scales, and any zeros

    def multiplying(self, a: Node, dtype: DType) -> Node:
        shape = (a.shape[0], self.codes.shape[1])
        if self.coding.group:
            return Node(QuantisedMatmul(self.coding), (a, self.codes, *self.per_group), shape, dtype)
        sums = Node(QuantisedMatmul(self.coding), (a, self.codes), shape, dtype)
        return ops.pointwise(lambda value, scale: value * scale, sums, *self.per_group, dtype=dtype)

    def unpacked(self, shape: Shape, dtype: DType) -> Node:
        """The weights, with a row for each output."""
        output, k = coords(shape)
        byte = k // 8 * 4 + k % 2 * 2 + k // 4 % 2 if self.coding.format == "int4" else k
        group = k // self.coding.group if self.coding.group else ZERO
        args = (
            views.view(self.codes, shape, (byte, output)),
            *(views.view(x, shape, (group, output)) for x in self.per_group),
        )
        code, *rest = (Operand(x.dtype.arithmetic, number) for number, x in enumerate(args))
        if self.coding.format == "int4":
            at_the_top = apply("left_shift", code, cast(from_index(4 - k // 2 % 2 * 4), INT8))
            return Node(Unpacked(_weight(apply("right_shift", at_the_top, 4), *rest)), args, shape, dtype)
        return Node(Unpacked(_weight(code, *rest)), args, shape, dtype)


def first_output(b: Node, depth_axis: int) -> int | None:
    """Where a matmul's right operand starts, if its columns are neighbouring lines of the matrix that it views."""
    matrix = b.base
    if b.rank != 2 or matrix.rank != 2 or not b.shape[1].is_const or b.shape[0] is not matrix.shape[depth_axis]:
        return None
    (k, column), width = coords(b.shape), matrix.shape[1]
    if not isinstance(read := through_views(b, (k, column)), Load):
        return None
    start = read.offset - (column * width + k if depth_axis else k * width + column)
    if not start.is_const:
        return None
    first, rest = divmod(int(start), int(width)) if depth_axis else (int(start), 0)
    return None if rest or first + int(b.shape[1]) > int(matrix.shape[1 - depth_axis]) else first


def dequantise_in_primitives(node: Node) -> Node:
    matrix = Quantised.of(node)
    (codes, *per_group), (rows, depth) = matrix.parts, node.shape
    groups, size = per_group[0].shape[1], const(matrix.coding.group) if matrix.coding.group else depth
    blocks = views.reshape(_padded(codes, groups * size), (rows, groups, size))
    weights = ops.pointwise(
        _weight, blocks, *(views.reshape(x, (rows, groups, 1)) for x in per_group), dtype=node.dtype
    )
    return views.narrow(views.reshape(weights, (rows, groups * size)), 1, 0, depth)


def packed_matmul_in_primitives(node: Node) -> Node:
    assert isinstance(node.op, PackedMatmul)
    a, b, *per_group = node.args
    if node.op.coding is not None:
        ones = ops.generate((const(1), b.shape[1]), cast(from_index(const(1)), FLOAT32), FLOAT32)
        weights = PackedWeights(node.op.coding, b, tuple(per_group) or (ones,))
        b = views.transpose(weights.unpacked((b.shape[1], a.shape[1]), FLOAT32))
    return ops.matmul(ops.copy(a, node.dtype), b)


def _weight(code: Expr, scale: Expr, zero: Expr | None = None) -> Expr:
    value = cast(code, FLOAT32)
    return (value if zero is None else value - cast(zero, FLOAT32)) * scale


def _padded(x: Node, columns: Index) -> Node:
    return views.pad(x, [(ZERO, ZERO), (ZERO, columns - x.shape[1])])


def _in_nibbles(codes: Node) -> Node:
    rows, depth = codes.shape
    by_byte = views.permute(views.reshape(codes, (rows, depth // 8, 2, 2, 2)), (0, 1, 4, 2, 3))
    low, high = (views.narrow(by_byte, 4, half, 1) for half in (0, 1))
    both = ops.pointwise(lambda x, y: apply("bit_or", apply("bit_and", x, 15), apply("left_shift", y, 4)), low, high)
    return views.reshape(both, (rows, depth // 2))
