"""Small models on the values and sizes where a formula and eager's kernel part ways. Every back end runs them.

Each element is compared on its own, so one wrong pixel or a NaN in the wrong place fails.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import safetensors.torch
import torch
from torch.nn import functional as F

from tests.support.building import Function, build, spec
from tests.support.running import CHECK_FAILED, INDEX_OUT_OF_RANGE, failing

NAN, INF = math.nan, math.inf
_TRACES_QUANTILE = torch.__version__ >= "2.13"  # 2.11 cannot trace one whose share is a tensor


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
        tolerances = {"rtol": rtol, "atol": atol}
        HARD_CASES[function.__name__] = HardCase(function, _specs(tensors), {}, lambda: [tensors], tolerances)

    return register


def _specs(tensors):
    return [spec(str(x.dtype).removeprefix("torch."), *x.shape) for x in tensors]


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
_SIZES = list(itertools.product((2, 3, 5, 12), (4, 7, 45, 50, 90, 91, 150)))


@on_images("float32", (1, 4, "h", "w"), _SIDES, _SIZES)
def nearest_resizing(x):
    """Eager copies or doubles an axis whatever the factor, but only for small results and channels-last inputs."""
    channels_last = x.contiguous(memory_format=torch.channels_last)
    return (
        *(F.interpolate(image, scale_factor=(1.4, 1.25)) for image in (x, channels_last, channels_last[:, :3])),
        F.interpolate(x, scale_factor=(2.25, 2.125)),
        F.interpolate(x, scale_factor=(2**0.5, 1.4)),  # 1.4 times 45 or 90 is just below a whole number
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


@on_images("float32", (1, 1, 2, 5), {}, [()])
def nearest_resizing_at_fixed_sizes(x):
    wide = x.repeat(1, 1, 1, 40) + torch.arange(200)
    return (
        *(F.interpolate(image, scale_factor=1.4) for image in (x, wide, x.half())),
        *(F.interpolate(wide, size=(82, 94), mode=mode) for mode in ("nearest", "nearest-exact")),
        F.interpolate(wide, scale_factor=(3, 0.3), mode="nearest-exact"),
    )


@on_values(torch.tensor([1, INF, 3, 3e38, -3e38, 2, NAN, 0, -INF]).view(1, 1, 9))
def blending_extremes(x):
    return [F.interpolate(x, scale_factor=2, mode="linear"), F.interpolate(x, scale_factor=1.1, mode="linear")]


@on_values(torch.tensor([[NAN, -INF, -0.0, 0.1, 1, 1.5, 2, INF]] * 2), torch.tensor([0, 0.1, 1, 1, 2, NAN]))
def searching(x, edges):
    many = edges[:, None].expand(-1, 7).flatten()
    order = torch.stack([torch.arange(6).flip(0), torch.arange(6)])
    return (
        *(torch.bucketize(x, each, right=right) for each in (edges, edges.roll(3), many) for right in (False, True)),
        torch.searchsorted(torch.stack([edges.flip(0), edges]), x, sorter=order, out_int32=True),
        *(
            torch.searchsorted(edges[:0], x),
            torch.searchsorted(many.expand(2, -1).contiguous(), x),
            torch.searchsorted(edges, 1.0, side="right"),
        ),
        *(torch.isin(x, edges.repeat(9)), torch.isin(x, edges[:0], invert=True), torch.isin(x.half(), 0.1)),
        torch.isin(2, edges),
    )


@on_images("float32", ("n",), {"n": {"min": 2, "max": 100}}, [(n,) for n in range(2, 101)])
def spacing(x):
    """Frames are sampled so, and an error of one bit would choose another."""
    return (
        *(torch.linspace(0, x.shape[0] - 1, count, dtype=torch.int64) for count in (1, 8, 23)),
        *(torch.linspace(0, x.shape[0] - 1, 23).long(), torch.linspace(-1, x.shape[0], 77)),
        *(torch.linspace(4.3, 1, 50, dtype=torch.int32), torch.arange(0.1, -7.9, -4.0, dtype=torch.int32)),
        torch.searchsorted(x.sort().values, x),
    )


_POWERS = torch.cat([2.0 ** torch.arange(-120, 121), (10.0 ** torch.arange(-9, 11).double()).float()])


@on_values(torch.cat([_POWERS, torch.tensor([999_999, 2**20 - 1, 0, -1, INF, NAN])]))
def whole_powers(x):
    steps = (log(x) for log in (torch.log2, torch.log10))
    return [rounding(logs) for logs in steps for rounding in (torch.floor, torch.ceil, torch.clone)]


@on_values(torch.tensor([-0.0, 0.0, -1.0, NAN]))
def signs_of_clamped_zeros(x):
    return 1 / x.relu(), 1 / F.relu6(x), 1 / x.clamp(max=0)


@on_values(torch.tensor([[-0.0], [0.0], [1e-30], [-2e38], [NAN]]))
def zeros_and_extremes(x):
    finite, exponents = x[:4], torch.tensor([-100, 3, 100])
    return (
        *(1 / (x[:3] // 3), 1 / (x[:3] // -3)),
        *(x.norm(dim=1), x.norm(3, dim=1), torch.cdist(x, x, p=0), x.expand(-1, 3).ldexp(exponents)),
        *(torch.addmm(finite, x[1:], x[4:], alpha=0), (finite * 1e30 + 2048).sum(1, dtype=torch.float16)),
    )


@on_values(torch.arange(20.0).view(4, 5).sin(), torch.tensor([[3, 0, -1, 1, 2], [1, 1, 4, -1, 0]] * 2), atol=1e-6)
def negative_indices_and_lists(x, labels):
    bags, offsets = labels.flatten() % 4, torch.tensor([0, 3, 3, 9])
    return (
        *(x.index_fill(1, labels[0, 1:3], 7), x.index_fill(0, labels[0, 2], x[0, 0])),
        *(F.embedding_bag(bags, x, offsets, padding_idx=-1), F.embedding_bag(labels % 4, x, padding_idx=-3)),
        *(F.multilabel_margin_loss(x, labels, reduction=how) for how in ("none", "mean")),
        F.binary_cross_entropy(x.sin().abs(), (labels > 0).float(), x[0], reduction="none"),
    )


def _checked(_, chances, mask, offsets, places, share):
    table = torch.arange(8.0).view(4, 2)
    return (
        F.binary_cross_entropy(chances, chances.flip(0)),
        chances.index_put((mask,), table[0]),
        F.embedding_bag(torch.arange(4), table, offsets),
        F.max_unpool1d(table[:2], places, 2),
        table.quantile(share) if _TRACES_QUANTILE else share,
    )


def check_data_that_eager_rejects(folder, target):
    good = [[0.0, 0.5, 1.0], [True, False, True], [0, 1, 3], [[0, 3], [1, 2]], [0.5]]
    bad = [
        *((0, [0.0, value, 1.0], CHECK_FAILED, "between 0 and 1") for value in (1.5, -0.1, NAN)),
        *((1, [True, flag, flag], CHECK_FAILED, "written through a mask") for flag in (False, True)),
        *((2, offsets, CHECK_FAILED, "offsets must start at 0") for offsets in ([1, 1, 3], [0, 3, 1], [0, 1, 5])),
        *((3, [[0, place], [1, 2]], INDEX_OUT_OF_RANGE, "out of range") for place in (4, -1)),
        *([(4, [-0.01], CHECK_FAILED, "quantile")] if _TRACES_QUANTILE else []),
    ]
    inputs = list(map(torch.tensor, good))
    folder.mkdir(exist_ok=True)
    safetensors.torch.save_file({f"x{number}": x for number, x in enumerate(inputs)}, folder / "inputs.safetensors")
    keys = {"as_one_file": True, "verify": {"inputs": "inputs.safetensors"}}
    with build(folder, Function(_checked), _specs(inputs), None, target, **keys).session() as session:
        for position, values, status, message in bad:
            with failing(status, message):
                session.run([torch.tensor(values) if n == position else x for n, x in enumerate(inputs)])
        torch.testing.assert_close([x.cpu() for x in session.run(inputs)], list(_checked(None, *inputs)))


@on_images("float32", (1, 4, 5, 7), {}, [()], atol=1e-3)
def resizing_a_transposed_convolution(x):
    convolved = F.conv2d(x, torch.arange(32.0).view(8, 4, 1, 1) / 99)
    return [F.interpolate(convolved.mT, scale_factor=2, mode="bilinear")]


@on_values(torch.ones(3, 4), torch.tensor([2, -1, 1]))
def empty_axes_and_the_least_exponent(x, base):
    return [(x[:, :0] > 0).any(1), (x[:, :0] > 0).all(1), x[:, :0].softmax(1), base.pow(base * 0 - 2**63)]
