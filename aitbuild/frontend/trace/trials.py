"""Sizes at which a condition on the dims is tried."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from aitbuild.formats.signature import DimRange
from aitbuild.ir.index import Atom
from aitbuild.ir.interpreter import evaluate_at_sizes
from aitbuild.ir.module import dim_atom
from aitbuild.ir.scalar import Expr, from_index, walk

Trial = dict[str, int]

MOST_TRIALS = 100_000
MOST_COMBINATIONS = 1 << 27  # that are ever tried, in batches of that many


def dims_in(dims: Sequence[DimRange], *values: Expr) -> list[DimRange]:
    used = {atom for part in walk(*values) for size in part.indices for atom in size.atoms}
    return [dim for dim in dims if dim_atom(dim) in used]


def size_of(dim: DimRange) -> Expr:
    return from_index(dim_atom(dim).as_index * dim.multiple_of)


def in_words(trial: Mapping[str, int]) -> str:
    return " and ".join(f"{name} is {size}" for name, size in trial.items())


@dataclass(frozen=True)
class Trials:
    dims: Sequence[DimRange]
    units: NDArray[np.int64]  # a row for each dim and a column for each trial, in units of the dim's multiple_of
    is_complete: bool  # whether no combination was left out

    @staticmethod
    def of(dims: Sequence[DimRange], pinned: Mapping[str, int] | None = None, most: int = MOST_TRIALS) -> "Trials":
        """Every combination; or, where those are too many, the corners and a seeded sample."""
        ranges = [_range_of(dim, (pinned or {}).get(dim.name)) for dim in dims]
        if (count := math.prod(map(len, ranges))) <= most:
            return Trials(dims, _combinations(ranges, 0, count), True)
        corners = np.array(list(itertools.product(*([*sizes[:3], *sizes[-2:]] for sizes in ranges)))).T
        generator = np.random.default_rng(0)
        sample = [generator.integers(sizes[0], sizes[-1], most, endpoint=True) for sizes in ranges]
        return Trials(dims, np.concatenate([corners, sample], 1), False)

    @staticmethod
    def in_batches(dims: Sequence[DimRange]) -> Iterator["Trials"]:
        """Every combination, however many there are."""
        ranges = [_range_of(dim, None) for dim in dims]
        count = math.prod(map(len, ranges))
        for start in range(0, count, MOST_TRIALS):
            yield Trials(dims, _combinations(ranges, start, min(start + MOST_TRIALS, count)), False)

    def __len__(self) -> int:
        return int(self.units.shape[1])

    def __getitem__(self, number: int) -> Trial:
        return {dim.name: int(row[number]) * dim.multiple_of for dim, row in zip(self.dims, self.units, strict=True)}

    def values(self, expr: Expr) -> NDArray[np.generic]:
        atoms: dict[Atom, NDArray[np.int64]] = dict(zip(map(dim_atom, self.dims), self.units, strict=True))
        return np.broadcast_to(evaluate_at_sizes(expr, atoms), len(self))

    def where(self, condition: Expr) -> "Trials":
        return replace(self, units=self.units[:, self.values(condition).astype(bool)])

    def smallest(self) -> Trial:
        return self[int(np.argmin((self.units + 1.0).prod(0)))]


def combination_count(dims: Sequence[DimRange]) -> int:
    return math.prod(len(_range_of(dim, None)) for dim in dims)


def _range_of(dim: DimRange, pinned: int | None) -> range:
    least, most = (dim.min, dim.max) if pinned is None else (pinned, pinned)
    return range(least // dim.multiple_of, most // dim.multiple_of + 1)


def _combinations(ranges: Sequence[range], start: int, end: int) -> NDArray[np.int64]:
    places = np.unravel_index(np.arange(start, end), [len(sizes) for sizes in ranges]) if ranges else ()
    rows = [place + sizes[0] for place, sizes in zip(places, ranges, strict=True)]
    return np.array(rows, np.int64).reshape(len(ranges), end - start)
