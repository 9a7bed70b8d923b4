"""Squeeze-and-excitation: a mean that begins in a depthwise convolution, and a gate that moves into weights."""

import re

import torch
from torch.nn import functional as F

from aitbuild.formats.comparisons import DEFAULT_TOLERANCES
from tests.support.building import Function, build, spec
from tests.support.running import assert_matches, eager, random_inputs


def _squeezed(w, x):
    image = x.permute(0, 3, 1, 2)
    channels = image.shape[1]
    plain = F.conv2d(image, w.taps[..., :3, :3], padding=1, groups=channels).relu()
    strided = F.conv2d(image, w.taps, stride=(1, 2), padding=2, groups=channels)
    few = F.conv2d(image[:, :5], w.taps[:5, :, :2, :2], stride=2, padding=1, groups=5)
    return (
        plain,
        plain.sum((2, 3)),
        plain.amax((2, 3)),
        (strided - 99).amax((2, 3)),
        few.flatten(2).sum(-1),
        plain.sum(3),
    )


def check_squeezing(folder, target, precision, channels, sizes):
    """With one size, the image's is fixed. Small integers keep every result exact."""
    taps = torch.randint(-1, 2, (channels, 1, 5, 5), generator=torch.Generator().manual_seed(0)).float()
    dims = dict(zip("nhw", sizes[-1], strict=True)) if len(sizes) > 1 else {}
    module, inputs = Function(_squeezed, taps=taps), [spec("float32", *(dims or sizes[0]), channels)]
    built = build(folder, module, inputs, dims, target, precision, as_one_file=True)
    with built.session() as session:
        for size in sizes:
            values = random_inputs(inputs, dict(zip("nhw", size, strict=True)), integers=True)
            assert_matches(session.run(values, repeats=2), eager(module, values), 0, f"at {size}")
    assert "".join(kernel.text for kernel in built.plan.kernels.values()).count("/*along_row=*/") == 4


def _excited(w, x, level):
    image = x.permute(0, 3, 1, 2)
    features = F.silu(F.conv2d(image, w.taps, padding=1, groups=24)) * 100
    squeezed = F.conv2d(features.mean((2, 3), keepdim=True) / 100, w.squeeze).relu()
    gate = (F.conv2d(squeezed, w.excite) + level).sigmoid()
    return F.conv2d(gate * features, w.project).permute(0, 2, 3, 1)


def check_excitation(folder, target, precision, sizes=((1, 16, 16), (3, 17, 19))):
    """At the lower level, a gate times a weight is far below float16's normal numbers.

    One channel is always zero, and has weights a thousand times the others.
    """
    torch.manual_seed(0)
    shapes = {"taps": (24, 1, 3, 3), "squeeze": (8, 24, 1, 1), "excite": (24, 8, 1, 1), "project": (10, 24, 1, 1)}
    weights = {name: torch.randn(shape) / 3 for name, shape in shapes.items()}
    weights["project"] *= 1e-3
    weights["project"][:, 5] *= 1e3
    weights["project"][3] = weights["taps"][5] = 0
    dims = {"n": sizes[-1][0], "h": {"min": 16, "max": sizes[-1][1]}, "w": {"min": 16, "max": sizes[-1][2]}}
    module, inputs = Function(_excited, **weights), [spec("float32", "n", "h", "w", 24), spec("float32", 1)]
    built = build(folder, module, inputs, dims, target, precision, as_one_file=True)
    with built.session() as session:
        for size, level in [(size, level) for size in sizes for level in (0.0, -7.0)]:
            values = [random_inputs(inputs, dict(zip("nhw", size, strict=True)))[0], torch.tensor([level])]
            tolerance = DEFAULT_TOLERANCES[precision or "float32"]
            assert_matches(session.run(values), eager(module, values), tolerance, f"at {size} and {level}")
    assert has_weights_for_each_sample(built.plan)


def has_weights_for_each_sample(plan):
    matmuls = (kernel.text for kernel in plan.kernels.values() if "return ait::matmul" in kernel.text)
    return any(re.search(r"index batches\(\) const \{ return [a-z]", text) for text in matmuls)
