"""Which candidate serves a call: the lock file's choice for its number of rows, or else the cost model's."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from aitbuild.ir.index import Atom, Dim
from aitbuild.kernels.common.capabilities import Capabilities
from aitbuild.kernels.common.spec import Candidate, Sizes, Spec
from aitbuild.manifest.lock import Entry, Place, bucket_name, bucket_of
from aitbuild.support.errors import UsageError

_MOST_COMBINATIONS = 1024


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

    def divided(self, holds: Callable[[Sizes], bool]) -> tuple["Samples", "Samples"]:
        """Those for which something holds, and the rest."""

        def part(result: bool) -> Samples:
            return Samples(*([x for x in calls if holds(x) == result] for calls in (self.typical, self.spread)))

        return part(True), part(False)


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


def choose(spec: Spec, machine: Capabilities, samples: Samples, entries: Mapping[Place, Entry]) -> list[Choice]:
    """From the fewest rows to the most. There is none for a kernel with no candidates."""
    if not spec.candidates(machine, samples.spread[0]):
        return []
    rows, description = spec.domain.all_rows, spec.description
    calls: dict[int, tuple[Sizes, bool]] = {}
    for all_sizes, is_typical in ((samples.spread, False), (samples.typical, True)):
        for sizes in sorted(all_sizes, key=rows.evaluate):  # the largest in each bucket stays
            count = rows.evaluate(sizes)
            calls[bucket_of(count)[1]] = sizes, is_typical and count > 0
    choices = []
    for last_row, (sizes, is_typical) in sorted(calls.items()):
        place, ranked = (description, bucket_name(last_row)), spec.candidates(machine, sizes)
        locked = _named_by(entries[place], ranked, spec, machine) if place in entries else None
        fallback = _fallback_for(locked or ranked[0], ranked, spec, machine)
        choices.append(Choice(place, last_row, sizes, is_typical, ranked, locked, fallback))
    return choices


def table(choices: Sequence[Choice]) -> list[tuple[int | None, Candidate | None]]:
    """Each candidate with the most rows that it serves. The last serves all the rest."""
    if not choices:
        return [(None, None)]
    changes = [(x.last_row, x.chosen) for x, following in itertools.pairwise(choices) if x.chosen != following.chosen]
    return [*changes, (None, choices[-1].chosen)]


def _fallback_for(
    chosen: Candidate, ranked: Sequence[Candidate], spec: Spec, machine: Capabilities
) -> Candidate | None:
    limit = machine.later_shared_bytes
    if limit is None or spec.shared_bytes(chosen) <= limit:
        return None
    return next((candidate for candidate in ranked if spec.shared_bytes(candidate) <= limit), None)


def _named_by(entry: Entry, known: Sequence[Candidate], spec: Spec, machine: Capabilities) -> Candidate:
    for candidate in known:
        if candidate.parameters == entry.parameters:
            return candidate
    if any(candidate.parameters == entry.parameters for candidate in spec.candidates_of_its_like(machine)):
        return known[0]
    if str(entry.parameters.get("unit")).startswith("cutlass"):
        raise UsageError(f"{entry.line}: this is one of CUTLASS's kernels; set options.cutlass, or remove the line")
    raise UsageError(
        f"{entry.line}: this kernel has no such candidate; one that it has is {known[0].parameters}. "
        "Mend or remove the line"
    )


def _doublings(dims: Sequence[Dim]) -> Iterator[Sizes]:
    """From every dim at its least to every dim at its most. The one with the furthest to go grows next."""
    sizes: dict[Atom, int] = {dim: dim.low for dim in dims}
    yield dict(sizes)
    while growing := [dim for dim in dims if sizes[dim] < dim.high]:
        dim = max(growing, key=lambda dim: dim.high / max(sizes[dim], 1))
        sizes[dim] = min(1 << sizes[dim].bit_length(), dim.high)
        yield dict(sizes)
