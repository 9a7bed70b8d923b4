"""A concatenation whose parts are written into it by the kernels that compute them, so that nothing copies them."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

from aitbuild.ir import ops, views
from aitbuild.ir.graph import Concat, Node
from aitbuild.ir.index import ZERO, Index
from aitbuild.ir.shapes import flatten
from aitbuild.kernels.common.group import Group

_LEAST_SHARE = 1 / 3  # of the whole, which repays holding its memory from the first write on
_MOST_KERNELS_AHEAD = 16  # for a smaller part


@dataclass(frozen=True)
class Part:
    source: Node
    start: Index  # of its first element in the concatenation
    writer: Group | None  # None where a kernel of its own must copy it


def parts_in_place(node: Node, writer_of: Callable[[Node], Group | None], kernels: int) -> list[Part]:
    """Empty if that would save little, or take more kernels than one copy of the whole.

    `kernels` counts those that come before it.
    """
    assert isinstance(node.op, Concat)
    axis, place = node.op.axis, ZERO
    parts: list[Part] = []

    def writer_in_time(source: Node) -> Group | None:
        writer, is_small = writer_of(source), source.size.high < _LEAST_SHARE * node.size.high
        return None if writer and is_small and kernels - writer.number > _MOST_KERNELS_AHEAD else writer

    for writer, run in itertools.groupby(node.args, writer_in_time):
        for source in run if writer else [ops.concat(list(run), axis)]:
            corner = views.replace_axis((ZERO,) * node.rank, axis, place)
            parts.append(Part(source, flatten(corner, node.shape), writer))
            place += source.shape[axis]
    in_place = [part.source.size.high for part in parts if part.writer]
    return parts if len(parts) - len(in_place) <= 1 and sum(in_place) >= _LEAST_SHARE * node.size.high > 0 else []
