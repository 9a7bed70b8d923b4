"""Our own forms of 1 + erf and 1 + tanh, against float64."""

import math

import torch

from tests.support.building import Function, build, spec


def check_activations(folder, target, tolerance=1e-6):
    ends = torch.tensor([0, 1e-30, 1e-4, 20, 1e10, 3e38, math.inf, math.nan])
    x = torch.cat([torch.linspace(-6, 6, 4000), ends, -ends])
    module = Function(lambda w, x: (x.erf() + 1, 1 + x.tanh()))
    built = build(folder, module, [spec("float32", len(x))], None, target, as_one_file=True)
    assert "one_plus_erf" in str(built.plan.kernels) and "one_plus_tanh" in str(built.plan.kernels)
    with built.session() as session:
        for result, expected in zip(session.run([x]), module(x.double()), strict=True):
            torch.testing.assert_close(result.double(), expected, rtol=0, atol=tolerance, equal_nan=True)
