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
from aitbuild.frontend.trace.sizes_of_one import dims_that_give_a_one
from aitbuild.frontend.trace.tracing import Trace
from aitbuild.manifest.project import Project


def require_faithful(
    trace: Trace,
    eager: Eager,
    project: Project,
    doubtful: Sequence[samples.Sizes],
    further: Sequence[samples.Sizes],
) -> None:
    """`further` has larger sizes, at which the model is known to take another path than the trace did."""
    declared = trace.model.declared
    ones = dims_that_give_a_one(declared)
    for sizes in search.distinct([*reversed(search.small_sizes(declared, doubtful)), *further]):
        suspects = [name for name, size in ones.items() if sizes[name] == size]
        suspects += [name for doubt in doubtful if doubt.items() <= sizes.items() for name in doubt]
        if not suspects:
            continue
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
            where = " and ".join(f"{name} is {sizes[name]}" for name in dict.fromkeys(suspects))
            message = f"the model takes another path when {where}, which tracing cannot follow"
            raise project.error(("dims", suspects[0]), f"{message}; raise min, and build that size on its own{place}")


def replay_tolerance(eager: Eager, inputs: Sequence[torch.Tensor]) -> float:
    """How far a trace that takes eager's path may be from it."""
    return 5e-2 if eager.meets_halves(inputs) else 1e-3


def difference(results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    """The largest relative error, among the elements that are finite in both."""
    if [x.shape for x in results] != [x.shape for x in expected]:
        return math.inf
    pairs = [(x.double(), y.double(), x.isfinite() & y.isfinite()) for x, y in zip(results, expected, strict=True)]
    return max((float((x - y)[both].norm() / y[both].norm().clamp(min=1e-300)) for x, y, both in pairs), default=0)
