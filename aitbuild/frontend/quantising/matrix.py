"""A quantised matrix, as tensors and as nodes."""

import math
from dataclasses import dataclass, replace

import torch

from aitbuild.formats.dtypes import DType
from aitbuild.frontend.tensors import from_torch
from aitbuild.ir.graph import Coding, Node, Weight
from aitbuild.ir.quantised import GROUP_MULTIPLE, Quantised
from aitbuild.ir.shapes import as_shape

FP8 = torch.float8_e4m3fn
LEAST_DEPTH = 16  # a shallower matrix is a change of coordinates, or no smaller as codes


@dataclass(frozen=True)
class Matrix:
    """It has a row for each output. Each weight is `(code - zero) * scale`."""

    coding: Coding
    codes: torch.Tensor
    scales: torch.Tensor  # with a column for each group
    zeros: torch.Tensor | None = None
    order: torch.Tensor | None = None  # the input that each column belongs to, if they have been sorted into groups

    @staticmethod
    def of(codes: torch.Tensor, scales: torch.Tensor, zeros: torch.Tensor | None, group: int) -> "Matrix | None":
        """From codes of any type, in the fewest bits that hold them. None if they fit no format exactly."""
        group = 0 if scales.shape[1] == 1 else group
        if group % GROUP_MULTIPLE:
            return None
        scales = scales.expand(len(codes), -1).contiguous()
        if codes.dtype == FP8:
            has_nan = bool((codes.view(torch.uint8) & 0x7F == 0x7F).any())
            is_centred = zeros is None or not zeros.any()
            return (
                Matrix(Coding("fp8", group, False), codes.contiguous(), scales) if is_centred and not has_nan else None
            )
        zeros = torch.zeros(1, 1) if zeros is None else zeros
        if not bool((zeros == zeros.long()).all()):
            return None
        (low, high), (least_zero, most_zero) = (map(int, x.aminmax()) for x in (codes, zeros))
        for name, half in (("int4", 8), ("int8", 128)):
            if least_zero == most_zero and least_zero - half <= low and high < least_zero + half:
                return Matrix(Coding(name, group, False), _less(codes, least_zero), scales)
            offset = min(low, least_zero) + half
            if high < offset + half and most_zero - offset <= min(half, 127):  # GPTQ's zeros reach one past its codes
                shifted = _less(zeros.expand(scales.shape), offset)
                return Matrix(Coding(name, group, True), _less(codes, offset), scales, shifted)
        return None

    @property
    def first_row(self) -> "Matrix":
        return replace(
            self, codes=self.codes[:1], scales=self.scales[:1], zeros=None if self.zeros is None else self.zeros[:1]
        )

    def dequantised(self, dtype: torch.dtype) -> torch.Tensor:
        rows, depth = self.codes.shape
        result, size = torch.empty(rows, depth, dtype=dtype), self.coding.group or depth
        for start in range(0, rows, step := math.ceil((1 << 20) / depth)):
            part = slice(start, start + step)
            values = self.codes[part].float()
            if self.zeros is not None:
                values -= self.zeros[part].repeat_interleave(size, 1)[:, :depth]
            result[part] = values * self.scales[part].repeat_interleave(size, 1)[:, :depth]
        return result if self.order is None else result[:, self.order.argsort()]

    def tensors(self, name: str) -> dict[str, torch.Tensor]:
        """As the file of weights has them."""
        parts = {"codes": self.codes, "scales": self.scales, "zeros": self.zeros, "order": self.order}
        return {f"{name}:{part}": tensor for part, tensor in parts.items() if tensor is not None}

    def nodes(self, name: str, dtype: DType) -> tuple[Node, Node | None]:
        """The weights, and any order."""
        leaves = [
            Node(Weight(key), (), as_shape(x.shape), from_torch(x.dtype)) for key, x in self.tensors(name).items()
        ]
        order = None if self.order is None else leaves.pop()
        return Quantised(self.coding, tuple(leaves)).node(dtype), order


def _less(codes: torch.Tensor, offset: int) -> torch.Tensor:
    wide = codes.to(torch.int16) if codes.element_size() == 1 else codes
    return (wide - offset).to(torch.int8).contiguous()
