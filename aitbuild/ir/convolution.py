"""Convolutions of [batch, channels, *space] as the channels-last anchor, and that anchor's definition.

Weights are [groups, outputs, inputs, *window], with the channels of one group.
"""

from collections.abc import Sequence

from aitbuild.ir import ops, views
from aitbuild.ir.graph import Convolution, Node, Slide, View
from aitbuild.ir.index import ONE, ZERO, Index, product
from aitbuild.ir.scalar import constant
from aitbuild.ir.shapes import Shape, as_shape, coords


def convolution(x: Node, weight: Node, slides: Sequence[Slide], space: Shape) -> Node:
    groups, outputs, inputs, *window = weight.shape
    x, slides = _without_zero_margins(x, slides)
    image = views.move_axis(x, 1, -1)
    pixels, taps = (x.shape[0], *space), product(window)
    if is_depthwise := inputs is ONE and groups is not ONE:
        repeated = views.broadcast(views.reshape(image, (*image.shape, 1)), (*image.shape, outputs))
        image = views.reshape(repeated, (*image.shape[:-1], 1, groups * outputs))
        factors = views.reshape(weight, (1, groups * outputs, taps))
    else:
        image = views.reshape(image, (*image.shape[:-1], groups, inputs))
        factors = views.reshape(views.move_axis(weight, 2, -1), (groups, outputs, taps * inputs))
    shape = (factors.shape[0], product(pixels), factors.shape[1])
    sums = Node(Convolution(tuple(slides), space, is_depthwise), (image, views.transpose(factors)), shape, x.dtype)
    return views.move_axis(views.reshape(views.transpose(sums, 0, 1), (*pixels, groups * outputs)), -1, 1)


def _without_zero_margins(x: Node, slides: Sequence[Slide]) -> tuple[Node, Sequence[Slide]]:
    """Padding that the model adds itself becomes the convolution's, which needs no copy."""
    if not isinstance(x.op, View) or x.args[0].rank != x.rank:
        return x, slides
    [inner] = x.args
    before = list(map(Index.__sub__, coords(x.shape), x.op.source))
    margins = [(first, size - own - first) for first, size, own in zip(before, x.shape, inner.shape, strict=True)]
    if margins[:2] != [(ZERO, ZERO)] * 2 or not all(n.is_const and n.low >= 0 for pair in margins for n in pair):
        return x, slides
    if views.pad(inner, margins).op is not x.op:
        return x, slides
    return inner, [
        Slide(s.size, s.stride, s.padding + int(n), s.dilation) for s, n in zip(slides, before[2:], strict=True)
    ]


def transposed_convolution(x: Node, weight: Node, slides: Sequence[Slide], space: Shape) -> Node:
    """Results a stride apart use the same taps. So each such phase is a channel of one ordinary convolution."""
    rank, (groups, outputs, inputs) = len(slides), weight.shape[:3]
    phases = as_shape(slide.stride for slide in slides)
    window = [(slide.size - 1) * slide.dilation // slide.stride + 1 for slide in slides]
    shape = (groups, *phases, outputs, inputs, *as_shape(window))
    group, *point = coords(shape)
    taps: list[Index] = []
    mask: list[Index] = []
    for slide, size, phase, tap in zip(slides, window, point, point[-rank:], strict=False):
        reach = (size - 1 - tap) * slide.stride + phase
        taps.append(reach // slide.dilation)
        mask += [slide.size - 1 - taps[-1], -(reach % slide.dilation)]
    spread = views.view(weight, shape, (group, *point[rank : rank + 2], *taps), None, tuple(mask), constant(0, x.dtype))

    cuts = [slide.padding % slide.stride for slide in slides]
    cells = tuple((size + cut - 1) // phase + 1 for size, cut, phase in zip(space, cuts, phases, strict=True))
    steps = [Slide(n, 1, n - 1 - slide.padding // slide.stride, 1) for slide, n in zip(slides, window, strict=True)]
    result = convolution(x, views.reshape(spread, (groups, product(phases) * outputs, inputs, *window)), steps, cells)
    result = views.reshape(result, (x.shape[0], groups, *phases, outputs, *cells))
    result = views.permute(result, [0, 1, 2 + rank, *(axis for i in range(rank) for axis in (3 + rank + i, 2 + i))])
    result = views.reshape(result, (x.shape[0], groups * outputs, *map(Index.__mul__, cells, phases)))
    for axis, (length, cut) in enumerate(zip(space, cuts, strict=True), 2):
        result = views.narrow(result, axis, cut, length)
    return result


def with_last_axis_in_channels(node: Node) -> Node:
    """The same convolution, of an image whose pixels each hold the taps of a window along the last axis."""
    op = node.op
    assert isinstance(op, Convolution)
    (image, weights), slide = node.args, op.slides[-1]
    *outer, extent, groups, channels = image.shape
    shape = as_shape((*outer, op.space[-1], groups, slide.size, channels))
    *point, position, group, tap, channel = coords(shape)
    place = slide.place(position, tap)
    mask = (place, extent - 1 - place)
    taps = views.view(image, shape, (*point, place, group, channel), None, mask, constant(0, image.dtype))
    rest = Convolution((*op.slides[:-1], Slide(1, 1, 0, 1)), op.space, False)
    return Node(rest, (views.reshape(taps, (*shape[:-2], channels * slide.size)), weights), node.shape, node.dtype)


def convolution_by_patches(node: Node) -> Node:
    op = node.op
    assert isinstance(op, Convolution)
    image, weights = node.args
    batch, *extents, groups, channels = image.shape
    window = as_shape(slide.size for slide in op.slides)
    shape = (groups, batch, *op.space, *window, channels)
    group, sample, *point, channel = coords(shape)
    places = list(map(Slide.place, op.slides, point, point[len(window) :]))
    mask = (*places, *(extent - 1 - place for extent, place in zip(extents, places, strict=True)))
    patches = views.view(image, shape, (sample, *places, group, channel), None, mask, constant(0, image.dtype))
    if not op.is_depthwise:
        return ops.matmul(views.reshape(patches, (*node.shape[:2], weights.shape[1])), weights)
    terms = ops.pointwise(lambda x, y: x * y, views.reshape(patches, (node.shape[1], *weights.shape[1:])), weights)
    return views.reshape(ops.stored_as(ops.reduce("sum", terms, [1]), node.dtype), node.shape)
