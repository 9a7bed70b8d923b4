"""How far a result is from eager's. static/runner/checking.h has the same rules."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from aitbuild.formats.arrays import Array
from aitbuild.formats.dtypes import LARGE

ONE_ELEMENT = 10  # one element may be this many tolerances off, measured by its own size plus the typical one
_TAIL = 300  # and beyond that, this many times the mean difference: a trained model's rounding errors have long tails
_LEAST_FILL, _GAP = 64, 8


@dataclass(frozen=True)
class Difference:
    error: float  # relative; for integers and booleans, the share of elements that differ
    remark: str = ""
    has_content: bool = True  # whether eager has a finite element that is not zero, among those compared


def compare(result: Array, expected: Array, is_float: bool, slack: Array | None = None) -> Difference:
    """`slack` is how far each element may move for no other reason than a float's rounding. Infinity frees it."""
    if result.shape != expected.shape and slack is not None and np.isinf(slack).all():
        return Difference(0.0, "(a near tie decides its size)", has_content=False)
    if result.shape != expected.shape:
        return Difference(math.inf, f"(shape {list(result.shape)}, not {list(expected.shape)})")
    if not is_float:
        return _compare_integers(result, expected, slack)
    wide: Any = np.float64 if np.float64 in (result.dtype, expected.dtype) else np.float32
    got, wanted = result.astype(wide, copy=False).ravel(), expected.astype(wide, copy=False).ravel()
    finite, counts = np.isfinite(wanted), np.ones(wanted.shape, bool) if slack is None else np.isfinite(slack).ravel()
    if not (np.where(finite, np.isfinite(got), (got == wanted) | np.isnan(got) & np.isnan(wanted)) | ~counts).all():
        return Difference(math.inf, "(NaN or infinity in other places than eager's)")
    counts &= finite
    with np.errstate(all="ignore"):
        sizes, gaps = np.where(counts, np.abs(wanted), 0), np.abs(got - wanted)
        gaps = np.where(counts, gaps if slack is None else np.maximum(gaps - slack.ravel(), 0), 0)
    is_ordinary = counts & (sizes < fill_limit(wanted))
    typical = root_mean_square(sizes[is_ordinary])
    if not gaps.any():
        return Difference(0.0, has_content=bool(sizes.any()))
    if typical == 0 and gaps[is_ordinary].any():
        return Difference(math.inf, "(eager gives zeros)")
    with np.errstate(all="ignore"):
        shares = np.where(gaps > 0, gaps / (sizes + wide(typical)), 0)
    worst = int(shares.argmax())
    overall = root_mean_square(gaps[is_ordinary]) / typical if typical else 0.0
    usual = float(gaps[is_ordinary].mean(dtype=np.float64)) / typical if typical else 0.0
    if (alone := (float(shares[worst]) - _TAIL * usual) / ONE_ELEMENT) <= overall or overall == math.inf:
        return Difference(overall)
    place = list(map(int, np.unravel_index(worst, expected.shape)))
    return Difference(alone, f"({got[worst]:.6g} at {place}, not {wanted[worst]:.6g})")


def _compare_integers(result: Array, expected: Array, slack: Array | None) -> Difference:
    differs = result != expected
    if slack is not None:
        differs = differs & ((slack == 0) | (np.abs(result.astype(np.float64) - expected) > slack))
    has_content = bool(((expected != 0) & (True if slack is None else np.isfinite(slack))).any())
    count = int(np.count_nonzero(differs))
    # One near tie leads to another, as when a token is fed back, and the slack does not foresee them all.
    if slack is not None and count <= math.ceil(np.count_nonzero(np.isinf(slack)) / 4):
        count = 0
    return Difference(count / max(result.size, 1), "(elements differ)" if count else "", has_content)


def fill_limit(values: Array) -> float:
    """The magnitude from which elements are a mask's fill, such as -1e9. Those would drown the others in a norm."""
    rest, limit = values[np.isfinite(values)], math.inf
    while rest.size and (top := float(np.abs(rest).max())) >= _LEAST_FILL:
        is_top = np.abs(rest) > top / 2
        fills, rest = rest[is_top], rest[~is_top]
        least = float(np.abs(fills).min())
        if not rest.size or float(np.abs(rest).max()) * _GAP >= least or (top < LARGE and fills.max() > 0):
            break
        limit = least
    return limit


def root_mean_square(magnitudes: Array) -> float:
    top = float(magnitudes.max(initial=0))  # so that squares neither overflow nor vanish
    if top in (0, math.inf):
        return top
    return top * math.sqrt(np.square(magnitudes / magnitudes.dtype.type(top)).mean(dtype=np.float64))
