"""The paths that a model takes where an axis of an input is 1, which tracing cannot see.

Where one of the model's decisions may change at such a size, the model is traced again with that dim pinned. It must
then take one path for all sizes of the other dims, so that comparing the first trace with eager at a few of them is
enough: see reference/faithfulness.py.
"""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from torch.export import ExportedProgram

from aitbuild.frontend.trace.conditions import Conditions, Trial
from aitbuild.frontend.trace.decisions import Decisions
from aitbuild.frontend.trace.sizes import Sizes
from aitbuild.frontend.trace.tracing import Trace, export, inputs_of
from aitbuild.frontend.user_errors import running_user_code
from aitbuild.ir.module import SizeCondition
from aitbuild.manifest.functions import DeclaredFunction
from aitbuild.manifest.project import Project


@dataclass
class OtherPaths:
    pins: list[Trial] = field(default_factory=list)  # at which the model decides otherwise than in its trace
    left_to_run: list[SizeCondition] = field(default_factory=list)


def dims_that_give_a_one(declared: DeclaredFunction) -> Trial:
    """Each with its least size."""
    least = {dim.name: dim.min for dim in declared.dim_ranges() if dim.min < dim.max}
    extents = (extent for spec in declared.inputs.values() for extent in spec.shape)
    return {x.dim: least[x.dim] for x in extents if x.dim is not None and x.dim in least and x.size(least) == 1}


def find_other_paths(trace: Trace, project: Project) -> OtherPaths:
    declared = trace.model.declared
    found, ones = OtherPaths(), dims_that_give_a_one(declared)

    def conditions_of(program: ExportedProgram, pinned: Mapping[str, int]) -> Conditions:
        examples = [node.meta["val"] for node in inputs_of(program)]
        return Conditions(Sizes(declared.dim_ranges(), declared.input_ports(), examples), project, pinned)

    def follow(conditions: Conditions, decisions: Decisions, pinned: Trial) -> None:
        for decision in decisions:
            for names in _subsets([name for name in conditions.dims_in(decision) if name in ones]):
                further = pinned | {name: ones[name] for name in names}
                if further not in found.pins and conditions.may_fail(decision, further):
                    found.pins.append(further)
                    if any(dim.min < dim.max and dim.name not in further for dim in declared.dim_ranges()):
                        trace_again(further)

    def trace_again(pinned: Trial) -> None:
        where = " and ".join(f"{name} is {size}" for name, size in pinned.items())
        with running_user_code(f"tracing the path that the model takes when {where}"):
            exported = export(trace.model, pinned)
        conditions = conditions_of(exported.program, pinned)
        for decision, place in exported.decisions.items():
            conditions.require(decision, place)
        found.left_to_run += conditions.left_to_run
        follow(conditions, exported.decisions, pinned)

    follow(conditions_of(trace.program, {}), trace.decisions, {})
    return found


def _subsets(names: list[str]) -> Iterator[tuple[str, ...]]:
    return (subset for count in range(len(names)) for subset in itertools.combinations(names, count + 1))
