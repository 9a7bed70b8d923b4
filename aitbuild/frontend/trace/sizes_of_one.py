"""The paths that a model takes where an axis of an input is 1, which tracing cannot see.

Most models compute the same there, if sometimes in another way, and one trace then serves for all sizes. Where one of
the model's decisions may change at such a size, the model is traced again with that dim pinned. If it then takes one
path for all sizes of the other dims, comparing the first trace with eager at a few of them is enough: see
reference/faithfulness.py. In any other case `InexactError` makes the export give that size paths of its own.
"""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from aitbuild.frontend.samples import tracing_sizes
from aitbuild.frontend.trace.conditions import Conditions
from aitbuild.frontend.trace.decisions import Decisions
from aitbuild.frontend.trace.paths import Paths
from aitbuild.frontend.trace.tracing import export, sizes_of
from aitbuild.frontend.trace.trials import Trial, in_words
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.ir.module import SizeCondition
from aitbuild.manifest.functions import DeclaredFunction
from aitbuild.manifest.project import Project


class InexactError(Exception):
    """A function's traces do not hold at these sizes, at which an axis or a computed size is 1."""

    def __init__(self, declared: DeclaredFunction, sizes: Trial, place: str = "") -> None:
        self.declared, self.sizes, self.place = declared, sizes, place


@dataclass
class OtherPaths:
    pins: list[Trial] = field(default_factory=list)  # at which the model decides otherwise than in its trace
    left_to_run: list[SizeCondition] = field(default_factory=list)


def dims_that_give_a_one(declared: DeclaredFunction) -> Trial:
    """Each with its least size that does, other than one that leaves an input empty."""
    found = {}
    for dim in (dim for dim in declared.dim_ranges() if dim.min < dim.max):
        extents = [x for spec in declared.inputs.values() for x in spec.shape if x.dim == dim.name]
        for size in (dim.min + dim.multiple_of, dim.min):
            if any(extent.size({dim.name: size}) == 1 for extent in extents):
                found[dim.name] = size
    return found


def find_other_paths(paths: Paths, project: Project, exact: Collection[str]) -> OtherPaths:
    model = paths.traces[0].model
    declared, found = model.declared, OtherPaths()
    ones = {name: size for name, size in dims_that_give_a_one(declared).items() if name not in exact}

    def follow(conditions: Conditions, decisions: Decisions, pinned: Trial) -> None:
        for decision in decisions:
            for names in _subsets([name for name in conditions.dims_in(decision) if name in ones]):
                further = pinned | {name: ones[name] for name in names}
                if further not in found.pins and conditions.may_fail(decision, further):
                    if len(paths.paths) > 1:
                        raise InexactError(declared, further)
                    found.pins.append(further)
                    if any(dim.min < dim.max and dim.name not in further for dim in declared.dim_ranges()):
                        trace_again(further)

    def trace_again(pinned: Trial) -> None:
        with running_user_code(f"tracing the path that the model takes when {in_words(pinned)}"):
            exported = export(model, tracing_sizes(declared) | pinned)
        conditions = Conditions(sizes_of(exported.program, declared), project, pinned)
        for decision, place in exported.decisions.items():
            conditions.add(decision, place)
        if conditions.broken:
            raise InexactError(declared, pinned)
        found.left_to_run += (condition.checked_in_run for condition in conditions.unproved)
        follow(conditions, exported.decisions, pinned)

    for trace in paths.traces:
        follow(Conditions(trace.sizes(), project), trace.decisions, {})
    return found


def _subsets(names: list[str]) -> Iterator[tuple[str, ...]]:
    return (subset for count in range(len(names)) for subset in itertools.combinations(names, count + 1))
