"""Finds the last key that a query can see, where a causal mask or a cache's length is a part of attention's bias."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from aitbuild.formats.dtypes import BOOL, INT64
from aitbuild.ir.index import ZERO, Index
from aitbuild.ir.scalar import (
    Apply,
    Cast,
    Const,
    Expr,
    IndexValue,
    Substitution,
    apply,
    constant,
    coords_of,
    from_index,
)
from aitbuild.kernels.common.spec import Domain

_Requirement = tuple[Apply, bool]  # a comparison of integers, and its result at every visible key


@dataclass(frozen=True)
class Horizon:
    keys: Expr  # for a batch and a row: from this many keys on, the bias is minus infinity
    bias: Expr  # of the keys before that


def horizon_of(bias: Expr, scores: Domain) -> Horizon | None:
    for comparison, result in _required_by_bias(bias):
        if (keys := _keys_that_meet(comparison, result, scores)) is not None:
            known: dict[Expr, Expr] = {comparison: constant(result, BOOL)}
            return Horizon(keys, Substitution({}, known.get)(bias))
    return None


def _required_by_bias(bias: Expr) -> Iterator[_Requirement]:
    match bias:
        case Cast() if bias.value.dtype.kind == bias.dtype.kind == "float":
            yield from _required_by_bias(bias.value)
        case Apply(primitive="where", args=(condition, chosen, other)):
            for seen, hidden, result in ((chosen, other, True), (other, chosen, False)):
                if isinstance(hidden, Const) and hidden.value == -math.inf:
                    yield from _required_by(condition, result)
                    yield from _required_by_bias(seen)


def _required_by(condition: Expr, result: bool) -> Iterator[_Requirement]:
    if not isinstance(condition, Apply):
        return
    if condition.primitive == "bit_not":
        yield from _required_by(condition.args[0], not result)
    elif condition.primitive == ("bit_and" if result else "bit_or"):
        for part in condition.args:
            yield from _required_by(part, result)
    elif condition.primitive in ("less", "less_equal") and condition.args[0].dtype == INT64:
        yield condition, result


def _keys_that_meet(comparison: Apply, result: bool, scores: Domain) -> Expr | None:
    """If it says that `column < data + offset`, where neither of those depends on the column."""
    (small, nothing), (large, data) = map(_index_and_data, comparison.args if result else comparison.args[::-1])
    allows_equal = (comparison.primitive == "less_equal") == result
    offset = large - small + scores.column.as_index + int(allows_equal)
    if not isinstance(nothing, Const) or scores.column in coords_of(offset) | data.coords:
        return None
    if max(map(abs, offset.interval)) >= 2**30:
        return None
    # Clamped first, so that no data can overflow the sum.
    clamped = apply("minimum", apply("maximum", data, from_index(-offset)), from_index(scores.columns - offset))
    return clamped + from_index(offset)


def _index_and_data(value: Expr) -> tuple[Index, Expr]:
    if isinstance(value, IndexValue):
        return value.value, constant(0, INT64)
    return (ZERO + int(value.value), constant(0, INT64)) if isinstance(value, Const) else (ZERO, value)
