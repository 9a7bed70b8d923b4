"""Small models on the values and sizes where a formula and eager's kernel part ways. Every back end runs them.

Each element is compared on its own, so one wrong pixel or a NaN in the wrong place fails.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional as F

from tests.support.building import Function, build, spec

NAN, INF = math.nan, math.inf


@dataclass(frozen=True)
class HardCase:
    function: Callable
    inputs: list
    dims: dict
    draw: Callable  # gives the inputs of each call
    tolerances: dict


HARD_CASES = {}


def on_images(dtype, shape, dims, sizes, atol=0.0):
    """Registers a function of one random tensor. `sizes` has a tuple for each call, in the order of the dims."""

    def draw():
        for each in sizes:
            known = dict(zip(dims, each, strict=True))
            yield [(torch.rand([known.get(size, size) for size in shape]) * 256).to(getattr(torch, dtype))]

    def register(function):
        tolerances = {"rtol": 0, "atol": atol}
        HARD_CASES[function.__name__] = HardCase(function, [spec(dtype, *shape)], dims, draw, tolerances)

    return register


def on_values(*tensors, rtol=1e-5, atol=0.0):
    """Registers a function of the given tensors."""

    def register(function):
        inputs = [spec(str(x.dtype).removeprefix("torch."), *x.shape) for x in tensors]
        HARD_CASES[function.__name__] = HardCase(function, inputs, {}, lambda: [tensors], {"rtol": rtol, "atol": atol})

    return register


def check_hard_case(name, folder, target):
    case = HARD_CASES[name]
    torch.manual_seed(0)
    built = build(folder, Function(lambda _, *x: case.function(*x)), case.inputs, case.dims, target, as_one_file=True)
    with built.session() as session:
        for inputs in case.draw():
            results, expected = session.run(list(inputs)), case.function(*inputs)
            shapes = [list(x.shape) for x in inputs]
            for number, (result, wanted) in enumerate(zip(results, expected, strict=True)):
                place = f"output {number} at {shapes}"
                torch.testing.assert_close(
                    result.cpu(), wanted, **case.tolerances, equal_nan=True, msg=lambda text, at=place: f"{at}: {text}"
                )


_SIDES = {"h": {"min": 2, "max": 12}, "w": {"min": 4, "max": 150}}
_SIZES = list(itertools.product((2, 3, 5, 12), (4, 7, 49, 90, 91, 150)))


@on_images("float32", (1, 4, "h", "w"), _SIDES, _SIZES)
def nearest_resizing(x):
    """Eager copies or doubles an axis whatever the factor, but only for small results and channels-last inputs."""
    channels_last = x.contiguous(memory_format=torch.channels_last)
    return (
        *(F.interpolate(image, scale_factor=(1.4, 1.25)) for image in (x, channels_last, channels_last[:, :3])),
        F.interpolate(x, scale_factor=(2.25, 2.125)),
        F.interpolate(x, scale_factor=2),
        F.interpolate(x, scale_factor=(1.4, 0.75), recompute_scale_factor=True),
        F.interpolate(x.mT[0], scale_factor=1.4),
        F.interpolate(x[None], scale_factor=(1.1, 1.4, 0.5)),
        *(F.interpolate(x, size=(41, width), mode="nearest-exact") for width in (47, 141)),
        *(F.interpolate(image, size=(82, 94)) for image in (x, x.double(), x.to(torch.uint8))),
    )


@on_images("float32", (1, 2, "h", "w"), _SIDES, _SIZES, atol=5e-3)
def smooth_resizing(x):
    """A linear mode copies an axis that keeps its size, and the cubic mode does not."""
    return (
        *(F.interpolate(x, scale_factor=(1.4, 0.75), mode=mode) for mode in ("bilinear", "bicubic", "area")),
        *(F.interpolate(x, size=(1, 9), mode=mode, align_corners=True) for mode in ("bilinear", "bicubic")),
        F.interpolate(x.mT[0], scale_factor=1.4, mode="linear"),
        F.interpolate(x[None], scale_factor=(1.25, 1.4, 0.5), mode="trilinear"),
        F.interpolate(x, scale_factor=(1.4, 0.5), mode="bilinear", antialias=True),
        F.interpolate(x, size=(5, 7), mode="bicubic", antialias=True),
    )


@on_images("uint8", (1, 3, "h", "w"), _SIDES, _SIZES)
def resizing_bytes(x):
    return (
        F.interpolate(x, scale_factor=(1.4, 0.75), mode="bilinear"),
        F.interpolate(x, size=(5, 7), mode="bicubic", align_corners=True),
        F.interpolate(x, size=(5, 7), mode="bilinear", antialias=True),
    )


def _grid():
    """Points halfway between pixels, on edges and beyond them, and points that are not numbers."""
    along = torch.cat([torch.arange(-25, 26) / 10, torch.tensor([NAN, INF, -INF])])
    return torch.cartesian_prod(along, along[::3], torch.tensor([0.2]))[None, None]


@on_values(torch.arange(1.0, 111).view(1, 1, 10, 11), _grid(), atol=1e-3)
def sampling_grids(x, grid):
    options = [("nearest", "zeros", False), ("nearest", "reflection", True), ("bilinear", "border", False)]
    return (
        *(F.grid_sample(x, grid[..., :2], *how) for how in (*options, ("bicubic", "zeros", True))),
        *(F.grid_sample(x[None], grid[None], *how) for how in options),
    )
