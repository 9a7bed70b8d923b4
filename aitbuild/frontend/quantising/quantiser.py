"""Chooses the codes and the scales of a matrix. It needs no data."""

import math

import torch
from torch.nn import functional

from aitbuild.frontend.quantising.matrix import FP8, Matrix
from aitbuild.ir.graph import Coding

_PART_ELEMENTS = 1 << 18  # which stay in the cores' caches through the search
_LARGEST_CODES = {"int8": 127.0, "fp8": 448.0}
# The codes that an int4 group's largest weight may be given. It takes the negative side, which has one code more.
_EXTREME_CODES = (-8.0, -7.0, -7.25, -7.5, -7.75, -8.25, -8.5, -8.75, -9.0)


def quantise(weights: torch.Tensor, coding: Coding, limits_pairs: bool = False) -> Matrix:
    """The scales of groups are bfloat16, which has float32's range. Codes are chosen for the rounded scale.

    With `limits_pairs`, two neighbouring int8 codes add up to 128 at most, which AVX2 multiplies fastest.
    """
    rows, depth = weights.shape
    size = coding.group or depth
    groups, scale_type = math.ceil(depth / size), torch.bfloat16 if coding.group else torch.float32
    codes = torch.empty(rows, depth, dtype=FP8 if coding.format == "fp8" else torch.int8)
    scales = torch.empty(rows, groups, dtype=scale_type)
    for start in range(0, rows, step := math.ceil(_PART_ELEMENTS / depth)):
        part = functional.pad(weights[start : start + step].detach().float(), (0, groups * size - depth)).reshape(
            -1, size
        )
        if coding.format == "int4":
            found = _searched_scales(part)
        else:
            found = part.abs().amax(1, keepdim=True)
            if limits_pairs and size > 1:
                found = found.maximum((part[:, :-1:2] + part[:, 1::2]).abs().amax(1, keepdim=True))
            found /= _LARGEST_CODES[coding.format]
        found = found.to(scale_type)
        scales[start : start + step] = found.view(-1, groups)
        codes[start : start + step] = _codes(part, found.float(), coding.format).view(-1, groups * size)[:, :depth]
    return Matrix(coding, codes, scales)


def _codes(groups: torch.Tensor, scales: torch.Tensor, name: str) -> torch.Tensor:
    exact = groups / scales.where(scales != 0, 1)
    if name == "int4":
        return exact.round_().clamp_(-8, 7)
    within = exact.clamp_(-_LARGEST_CODES[name], _LARGEST_CODES[name])
    return within if name == "fp8" else within.round_()


def _searched_scales(groups: torch.Tensor) -> torch.Tensor:
    """For each trial's codes, least squares gives the best scale and its error. Large weights count for more."""
    extremes = groups.gather(1, groups.abs().argmax(1, keepdim=True))
    unit = groups / extremes.where(extremes != 0, 1)  # so that no square overflows or vanishes
    importance = unit.square()
    importance = (importance + importance.mean(1, keepdim=True)).sqrt_()
    weighted = unit * importance
    best, most_explained = torch.zeros_like(extremes), torch.zeros_like(extremes)
    for extreme_code in _EXTREME_CODES:
        codes = (unit * extreme_code).round_().clamp_(-8, 7)
        products, squares = (codes * weighted).sum(1, keepdim=True), (codes.square_() * importance).sum(1, keepdim=True)
        scales = products / squares.clamp_(min=1e-30)
        is_better = scales * products > most_explained * (1 + 1e-6)
        best, most_explained = scales.where(is_better, best), (scales * products).where(is_better, most_explained)
    return best * extremes
