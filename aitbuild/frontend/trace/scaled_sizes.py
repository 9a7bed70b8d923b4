"""`int(size * factor)` as index arithmetic, with the rounding of Python's floats."""

import itertools
from fractions import Fraction

import numpy as np

from aitbuild.ir.index import ONE, ZERO, Index, combine

_MOST_CHECKED = 1 << 20
_MOST_STRETCHES = 24


def scaled_size(size: Index, factor: float) -> Index | None:
    """None if no expression is found that is right over the size's whole range.

    The float 1.4 is slightly less than 7/5, so 45 * 1.4 rounds down to 62, although 50 * 1.4 is 70. The sizes that
    fall short like this form a few stretches, and in those the fraction's numerator is made one less.
    """
    for most in (1000, _MOST_CHECKED):
        ratio = Fraction(factor).limit_denominator(most)
        top, bottom = ratio.numerator, ratio.denominator
        if ratio == factor:
            return size * top // bottom
        if size.high > _MOST_CHECKED:
            return None
        sizes = np.arange(max(size.low, 0), size.high + 1)
        wanted = (sizes * factor).astype(np.int64)
        falls_short = wanted != sizes * top // bottom
        if (wanted == (sizes * top - falls_short) // bottom).all():
            # Only where the fraction gives a whole number does it matter whether a size is in a stretch.
            stretches = _stretches(sizes[sizes % bottom == 0].tolist(), set(sizes[falls_short].tolist()))
            if len(stretches) <= _MOST_STRETCHES:
                return (size * top - _is_in_any(size, stretches)) // bottom
    return None


def _stretches(sizes: list[int], chosen: set[int]) -> list[tuple[int, int]]:
    """The first and the last of each run of chosen sizes."""
    runs = (list(run) for is_chosen, run in itertools.groupby(sizes, chosen.__contains__) if is_chosen)
    return [(run[0], run[-1]) for run in runs]


def _is_in_any(size: Index, stretches: list[tuple[int, int]]) -> Index:
    """1 or 0."""
    depth = ZERO
    for first, last in stretches:
        depth = combine("max", depth, combine("min", size - first + 1, last + 1 - size))
    return combine("min", depth, ONE)
