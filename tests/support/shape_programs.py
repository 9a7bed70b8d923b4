"""Seeded chains of slices, pads, pools, resizes and branches. AITBUILD_TEST_SHAPE_PROGRAMS says how many run."""

import functools
import itertools
import random

import torch
from torch.nn import functional as F

from tests.support.building import Function, build, spec
from tests.support.running import assert_matches, eager


def _step(draw):
    """Each takes an image of any size, and gives one that is not empty."""
    count, axis, factor = draw.randint(2, 4), draw.choice([2, 3]), draw.choice([0.7, 1.3, 1.5])
    mode = draw.choice(["nearest", "bilinear", "bicubic"])

    def along(x, *ends):
        return x[:, :, slice(*ends)] if axis == 2 else x[..., slice(*ends)]

    def to_a_multiple(x):
        return F.pad(x, (0, -x.shape[3] % count, 0, -x.shape[2] % count), value=0.5)

    def fitted(x):
        longest = max(x.shape[2:])
        return F.interpolate(x, [round(size * 2 * count / longest) + 1 for size in x.shape[2:]], mode=mode)

    return draw.choice(
        [
            lambda x: along(x, None, None, count) + 1,
            lambda x: along(x, 2 * count),
            lambda x: along(x, -2 * count, None),
            lambda x: along(x, x.shape[axis] // count, None).flip(axis),
            to_a_multiple,
            lambda x: (to_a_multiple(x) * 2)[..., : x.shape[2], : x.shape[3]] - 1,
            lambda x: F.pad(x, (1, count, count, 0), "replicate"),
            lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=count > 2),
            lambda x: F.avg_pool2d(x, 2, 2, 1, ceil_mode=count > 2, count_include_pad=axis == 2),
            lambda x: F.adaptive_avg_pool2d(x, (count, 3)),
            lambda x: F.interpolate(F.pad(x, (1, 0, 0, 1)), scale_factor=factor, mode=mode),
            fitted,
            lambda x: x.transpose(2, 3) if x.shape[2] > x.shape[3] else x * 2,
            lambda x: x.sin() if x.shape[axis] == count else x,
            lambda x: torch.cat([x, x], axis) if x.shape[axis] % 2 else -x,
        ]
    )


def check_shape_program(seed, folder):
    draw = random.Random(seed)
    steps = [_step(draw) for _ in range(draw.randint(1, 3))]
    ranges = {name: range(draw.choice([1, 2, 5]), draw.randint(8, 13)) for name in "hw"}
    module = Function(lambda _, x: functools.reduce(lambda value, step: step(value), steps, x))
    dims = {name: {"min": sizes[0], "max": sizes[-1]} for name, sizes in ranges.items()}
    built = build(folder, module, [spec("float32", 1, 2, "h", "w")], dims, as_one_file=True)
    with built.session() as session:
        for size in itertools.product(*ranges.values()):
            x = [torch.randn(1, 2, *size)]
            assert_matches(session.run(x), eager(module, x), 1e-4, f"at {size}")
