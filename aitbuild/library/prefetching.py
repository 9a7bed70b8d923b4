"""Which weights a matmul asks into the GPU's cache, for the kernels after it.

With few rows a matmul is so short that waiting for memory at its start takes a good part of it.
"""

import itertools
from collections.abc import Sequence

from aitbuild.ir.graph import Packed
from aitbuild.library.program import Launch
from aitbuild.schedule.kernel import Kernel

_MOST_BYTES = 8 << 20  # more would push activations out of the cache


def weights_ahead(launches: Sequence[Launch], offsets: Sequence[int]) -> dict[Kernel, tuple[int, int]]:
    """An offset and a length for each launch that looks ahead. They cover the constants up to the next such one's."""
    marks = [number for number, launch in enumerate(launches) if launch.generated.symbols.looks_ahead]
    spans = {}
    for own, following in itertools.pairwise([*marks, len(launches)]):
        read = (node for launch in launches[own + 1 : following + 1] for node in launch.generated.symbols.reads)
        numbers = {node.op.number for node in read if isinstance(node.op, Packed)}
        runs = [(offsets[first], offsets[last + 1] - offsets[first]) for first, last in _runs(sorted(numbers))]
        start, length = max(runs, key=lambda run: run[1], default=(0, 0))
        spans[launches[own].kernel] = (start, length if length <= _MOST_BYTES else 0)
    return spans


def _runs(numbers: Sequence[int]) -> list[tuple[int, int]]:
    """The first and the last of each run of consecutive numbers."""
    runs = ([number for _, number in run] for _, run in itertools.groupby(enumerate(numbers), lambda x: x[1] - x[0]))
    return [(run[0], run[-1]) for run in runs]
