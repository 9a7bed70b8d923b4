"""Which weights a GPU's matmul asks into the cache for the next one."""

import torch
from torch.nn import functional

from aitbuild.ir.graph import Packed
from aitbuild.library.prefetching import weights_ahead
from aitbuild.pipeline import plan_step
from tests.support.building import Function, export, spec


def test_a_matmul_prefetches_the_constants_up_to_the_next_unless_they_are_large(tmp_path):
    def layers(w, x):
        return functional.linear(functional.layer_norm(x @ w.first, [64], w.gain), w.second, w.bias) @ w.large

    shapes = {"first": (64, 64), "gain": (64,), "second": (128, 64), "bias": (128,), "large": (128, 40_000)}
    module = Function(layers, **{name: torch.ones(shape).half() for name, shape in shapes.items()})
    job = export(tmp_path, module, [spec("float16", 32, 64)], None, "cuda:sm_80")
    program = plan_step.lowered(job, job.targets[0].target)
    first, norm, second, large = launches = program.functions[0].launches[0]

    offsets = program.weight_offsets
    numbers = [x.op.number for launch in (norm, second) for x in launch.tensors if isinstance(x.op, Packed)]
    start, end = offsets[min(numbers)], offsets[max(numbers) + 1]
    ahead = weights_ahead(launches, offsets)
    assert len(numbers) == 3 and ahead[first.kernel] == (start, end - start)
    assert ahead[second.kernel][1] == ahead[large.kernel][1] == 0
