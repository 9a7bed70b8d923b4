"""Our own forms of 1 + erf, 1 + tanh and SiLU, against float64."""

import math

import torch

from tests.support.building import Function, build, spec


def check_activations(folder, target, tolerance=1e-6):
    ends = torch.tensor([0, 1e-30, 1e-4, 20, 1e10, 3e38, math.inf, math.nan])
    x = torch.cat([torch.linspace(-6, 6, 4000), ends, -ends])
    module = Function(lambda w, x: (x.erf() + 1, 1 + x.tanh(), torch.nn.functional.silu(x)))
    built = build(folder, module, [spec("float32", len(x))], None, target, as_one_file=True)
    assert all(name in str(built.plan.kernels) for name in ("one_plus_erf", "one_plus_tanh", "silu"))
    with built.session() as session:
        for result, expected, share in zip(session.run([x]), module(x.double()), (0, 0, 2e-7), strict=True):
            torch.testing.assert_close(result.double(), expected, rtol=share, atol=tolerance, equal_nan=True)
