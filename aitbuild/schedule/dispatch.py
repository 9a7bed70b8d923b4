"""Which candidate serves a call: the lock file's choice for its number of rows, or else the cost model's."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from aitbuild.ir.index import Atom, Dim, Index
from aitbuild.manifest.lock import Entry, Place, bucket_name, bucket_of
from aitbuild.manifest.target import Target
from aitbuild.schedule.candidates import Candidate, candidates, parameters_of, shared_bytes
from aitbuild.schedule.describing import describe
from aitbuild.schedule.specs import Sizes, Spec
from aitbuild.schedule.tilings import conditional
from aitbuild.support.errors import UsageError

_MOST_COMBINATIONS = 1024
_SMALLEST_SHARED_BYTES = 99 * 1024  # that a block can have on any GPU after sm_80: sm_86, sm_89 and sm_120


@dataclass(frozen=True)
class Samples:
    """Calls that stand for all others, from the smallest to the largest."""

    typical: Sequence[Sizes]  # which are the ones to tune
    spread: Sequence[Sizes]  # over every dim's whole range

    @staticmethod
    def of(dims: Sequence[Dim], typical: Mapping[Dim, Sequence[int]]) -> "Samples":
        """A dim with no typical size takes its whole range."""
        chosen = itertools.islice(itertools.product(*map(sorted, typical.values())), _MOST_COMBINATIONS)
        named: Iterator[Sizes] = (dict(zip(typical, sizes, strict=True)) for sizes in chosen)
        rest = list(_doublings([dim for dim in dims if dim not in typical]))
        return Samples([{**others, **sizes} for sizes in named for others in rest], list(_doublings(dims)))


@dataclass(frozen=True)
class Choice:
    """For one bucket of row counts."""

    place: Place
    last_row: int
    sizes: Sizes  # of a call in the bucket
    is_typical: bool
    candidates: Sequence[Candidate]  # the cost model's first
    locked: Candidate | None
    fallback: Candidate | None  # for the target's later GPUs that have too little shared memory for the chosen one

    @property
    def chosen(self) -> Candidate:
        return self.locked or self.candidates[0]


def rows_of(spec: Spec) -> Index:
    return spec.domain.batches * spec.domain.rows


def choose(spec: Spec, target: Target, samples: Samples, entries: Mapping[Place, Entry]) -> list[Choice]:
    """From the fewest rows to the most. There is none for a kernel with no candidates."""
    if not candidates(spec, target, samples.spread[0]):
        return []
    rows, description = rows_of(spec), describe(spec)
    calls: dict[int, tuple[Sizes, bool]] = {}
    for all_sizes, is_typical in ((samples.spread, False), (samples.typical, True)):
        for sizes in sorted(all_sizes, key=rows.evaluate):  # the largest in each bucket stays
            count = rows.evaluate(sizes)
            calls[bucket_of(count)[1]] = sizes, is_typical and count > 0
    choices = []
    for last_row, (sizes, is_typical) in sorted(calls.items()):
        place, ranked = (description, bucket_name(last_row)), candidates(spec, target, sizes)
        locked = _named_by(entries[place], ranked, target) if place in entries else None
        fallback = _fallback_for(locked or ranked[0], ranked, spec, target)
        choices.append(Choice(place, last_row, sizes, is_typical, ranked, locked, fallback))
    return choices


def table(choices: Sequence[Choice]) -> list[tuple[int | None, Candidate | None]]:
    """Each candidate with the most rows that it serves. The last serves all the rest."""
    if not choices:
        return [(None, None)]
    changes = [(x.last_row, x.chosen) for x, following in itertools.pairwise(choices) if x.chosen != following.chosen]
    return [*changes, (None, choices[-1].chosen)]


def _fallback_for(chosen: Candidate, ranked: Sequence[Candidate], spec: Spec, target: Target) -> Candidate | None:
    if target.kind != "cuda" or not target.runs_on_later or shared_bytes(chosen, spec) <= _SMALLEST_SHARED_BYTES:
        return None
    return next((x for x in ranked if shared_bytes(x, spec) <= _SMALLEST_SHARED_BYTES), None)


def _named_by(entry: Entry, known: Sequence[Candidate], target: Target) -> Candidate:
    for candidate in known:
        if parameters_of(candidate) == entry.parameters:
            return candidate
    # Kernels with one description share an entry, though a split or CUTLASS may suit only some of them.
    if target.kind == "cuda" and entry.parameters in map(parameters_of, conditional(target)):
        return known[0]
    if str(entry.parameters.get("unit")).startswith("cutlass"):
        raise UsageError(f"{entry.line}: this is one of CUTLASS's kernels; set options.cutlass, or remove the line")
    raise UsageError(
        f"{entry.line}: this kernel has no such candidate; one that it has is {parameters_of(known[0])}. "
        "Mend or remove the line"
    )


def _doublings(dims: Sequence[Dim]) -> Iterator[Sizes]:
    """From every dim at its least to every dim at its most. The one with the furthest to go grows next."""
    sizes: dict[Atom, int] = {dim: dim.low for dim in dims}
    yield dict(sizes)
    while growing := [dim for dim in dims if sizes[dim] < dim.high]:
        dim = max(growing, key=lambda dim: dim.high / sizes[dim])
        sizes[dim] = min(1 << sizes[dim].bit_length(), dim.high)
        yield dict(sizes)
