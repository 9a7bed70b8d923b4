"""Checks that a trace holds where a size is 1.

Tracing takes every size to be 2 or more, and records no condition for a branch such as `if len(x) == 1`,
or for the length of `x[:2]`.
Verification might find the difference, but could not say what to change.
"""

import math
from collections.abc import Sequence

import torch

from aitbuild.frontend import samples
from aitbuild.frontend.reference import search
from aitbuild.frontend.reference.eager import Eager
from aitbuild.frontend.reference.replay import Replay
from aitbuild.frontend.trace.sizes_of_one import InexactError
from aitbuild.frontend.trace.tracing import Trace, dims_with_a_one
from aitbuild.ir.module import Function
from aitbuild.manifest.project import Project


def require_faithful(
    traces: Sequence[Trace],
    function: Function,
    eager: Eager,
    project: Project,
    doubtful: Sequence[samples.Sizes],
    further: Sequence[samples.Sizes],
) -> None:
    """`further` has larger sizes, at which the model is known to take another path than the trace did."""
    declared = traces[0].model.declared
    varying = [dim.name for dim in declared.dim_ranges() if dim.min < dim.max]
    for sizes in search.distinct([*reversed(search.small_sizes(declared, doubtful)), *further]):
        suspects = [name for name in dims_with_a_one(declared, sizes) if name in varying]
        suspects += [name for doubt in doubtful if doubt.items() <= sizes.items() for name in doubt]
        if not suspects or not search.is_supported(function, sizes):
            continue
        trace = traces[function.path_number(function.atoms_at(sizes))]
        try:
            inputs = samples.inputs_at(project, declared, sizes)
            expected = eager.first_call(trace.model, inputs).outputs
        except Exception:
            continue  # the data is not valid at these sizes
        replay = Replay(trace, eager)
        try:
            error = difference(replay.results(inputs), expected)
            place = ""
        except Exception:
            error, place = math.inf, f"\n  {trace.origin_of(replay.current)}"
        if error > replay_tolerance(eager, inputs):
            raise InexactError(declared, {name: sizes[name] for name in suspects}, place)


def replay_tolerance(eager: Eager, inputs: Sequence[torch.Tensor]) -> float:
    """How far a trace that takes eager's path may be from it."""
    return 5e-2 if eager.meets_halves(inputs) else 1e-3


def difference(results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    """The largest relative error, among the elements that are finite in both."""
    if [x.shape for x in results] != [x.shape for x in expected]:
        return math.inf
    pairs = [(x.double(), y.double(), x.isfinite() & y.isfinite()) for x, y in zip(results, expected, strict=True)]
    return max((float((x - y)[both].norm() / y[both].norm().clamp(min=1e-300)) for x, y, both in pairs), default=0)
