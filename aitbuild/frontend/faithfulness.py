"""Checks that a trace holds where a size is 1.

Tracing takes every size to be 2 or more, and records no condition for a branch such as `if len(x) == 1`,
or for the length of `x[:2]`.
Verification would find the difference, but a library for another machine is not verified where it is built.
"""

import math
from collections.abc import Sequence

import torch

from aitbuild.frontend import samples
from aitbuild.frontend.eager import Eager
from aitbuild.frontend.provenance import origin_of
from aitbuild.frontend.replay import Replay
from aitbuild.frontend.tracing import Trace
from aitbuild.manifest.project import Project
from aitbuild.manifest.schema import Manifest


def require_faithful(
    trace: Trace, eager: Eager, project: Project, manifest: Manifest, doubtful: Sequence[samples.Sizes]
) -> None:
    varying = {dim.name for dim in manifest.dim_ranges() if dim.min < dim.max}
    extents = [extent for spec in manifest.inputs.values() for extent in spec.shape if extent.dim in varying]
    for sizes in reversed(samples.quick_sizes(manifest, doubtful)):
        suspects = [extent.dim for extent in extents if extent.dim and extent.size(sizes) == 1]
        suspects += [name for doubt in doubtful if doubt.items() <= sizes.items() for name in doubt]
        if not suspects:
            continue
        try:
            inputs = samples.inputs_at(project, manifest, sizes)
            expected = eager.first_call(inputs).outputs
        except Exception:
            continue  # the data is not valid at these sizes
        replay = Replay(trace, eager)
        try:
            error = difference(replay.results(inputs), expected)
            place = ""
        except Exception:
            error, place = math.inf, f"\n  {origin_of(replay.current)}"
        if error > (5e-2 if eager.meets_halves(inputs) else 1e-3):
            where = " and ".join(f"{name} is {sizes[name]}" for name in dict.fromkeys(suspects))
            message = f"the model takes another path when {where}, which tracing cannot follow"
            raise project.error(("dims", suspects[0]), f"{message}; raise min, and build that size on its own{place}")


def difference(results: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> float:
    """The largest relative error, among the elements that are finite in both."""
    if [x.shape for x in results] != [x.shape for x in expected]:
        return math.inf
    pairs = [(x.double(), y.double(), x.isfinite() & y.isfinite()) for x, y in zip(results, expected, strict=True)]
    return max(float((x - y)[both].norm() / y[both].norm().clamp(min=1e-300)) for x, y, both in pairs)
