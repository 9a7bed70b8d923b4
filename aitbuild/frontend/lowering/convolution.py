"""Convolution over one to three trailing axes."""

from collections.abc import Sequence

from aitbuild.frontend.lowering.call import Call, Lowering, Size, fixed
from aitbuild.ir import views
from aitbuild.ir.convolution import convolution, transposed_convolution
from aitbuild.ir.graph import Node, Slide

Sizes = Sequence[Size]


def slides_of(rank: int, *settings: Sizes) -> list[Slide]:
    """From the size, stride, padding and dilation, where one number may stand for every axis."""
    numbers = [[int(fixed(value, "a window")) for value in setting] * (rank // len(setting)) for setting in settings]
    return [Slide(*axis) for axis in zip(*numbers, strict=True)]


def _convolution(
    call: Call,
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Node:
    rank = weight.rank - 2
    x, slides = views.with_rank(x, weight.rank), slides_of(rank, weight.shape[2:], stride, padding, dilation)
    grouped = views.reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]))
    if transposed:
        result = transposed_convolution(x, views.transpose(grouped, 1, 2), slides, call.shape[-rank:])
    else:
        result = convolution(x, grouped, slides, call.shape[-rank:])
    if bias is None:
        return result
    return call.map(lambda value, shift: value + shift, result, views.reshape(bias, (bias.size, *[1] * rank)))


def _plain_convolution(
    call: Call, x: Node, weight: Node, bias: Node | None, stride: Sizes, padding: Sizes, dilation: Sizes, groups: int
) -> Node:
    return _convolution(call, x, weight, bias, stride, padding, dilation, False, (), groups)


TABLE: dict[str, Lowering] = {
    "convolution": _convolution,
    **{f"conv{rank}d": _plain_convolution for rank in (1, 2, 3)},
}
