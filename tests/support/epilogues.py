"""Matmul epilogues on small integers, where every right answer is exact."""

import torch
from torch.nn import functional as F

from tests.support.building import Function, build, spec
from tests.support.running import assert_matches, eager, random_inputs

ROWS = (1, 2, 5, 6, 7, 31, 33, 63, 64, 65, 127, 129, 145, 257)  # on both sides of every tile's edge
# Columns and depth: just off the tiles and odd; a multiple of 8 that fills no tile; and past the ring of stages.
SHAPES = ((1, 1), (33, 63), (130, 65), (200, 72), (255, 129), (264, 712))


def _epilogues(product, scalar, row, column, full):
    shared = (product + column) * row
    return product * 2 + scalar, shared.relu() - full, shared * shared.sign() + full * column, shared > 0, product.mT


def check_epilogues(folder, target, dtype, columns, depth, batched, rows=ROWS, options=None):
    """Returns the number of kernels that a call launches."""
    batch = ("b", 2) if batched else ()
    operands = [spec(dtype), spec(dtype, *batch, "m", 1), spec(dtype, columns), spec(dtype, *batch, "m", columns)]
    inputs = [spec(dtype, *batch, "m", depth), *operands]
    if batched:
        inputs.append(spec(dtype, "b", 1, depth, columns))
        module = Function(lambda w, a, *rest: _epilogues(a @ rest[-1], *rest[:-1]))
    else:
        weight = torch.randint(-1, 2, (columns, depth), generator=torch.Generator().manual_seed(0))
        module = Function(
            lambda w, a, *rest: _epilogues(a @ w.weight.T, *rest), weight=weight.to(getattr(torch, dtype))
        )
    dims = {"m": max(rows)} | ({"b": 3} if batched else {})
    built = build(folder, module, inputs, dims, target, as_one_file=True, options=options)
    with built.session() as session:
        for count in rows:
            values = random_inputs(inputs, {"m": count, "b": 1 + count % 3}, integers=True)
            assert_matches(session.run(values), eager(module, values), 0, f"with {count} rows")
    return built.launches


def _reductions(w, a):
    product = (a @ w.weight.T).float()
    shifted = (product + w.bias).relu()
    return product.sum(-1), shifted.amax(-1), product.sum(0), (-shifted).amin(0, keepdim=True), product.amax()


def check_reductions(folder, target, dtype, columns, depth, rows=ROWS):
    """The product is never stored, and on any data every run gives the same bits."""
    weight = torch.randint(-2, 3, (columns, depth), generator=torch.Generator().manual_seed(0))
    module = Function(_reductions, weight=weight.to(getattr(torch, dtype)), bias=weight[:, 0].float())
    inputs = [spec(dtype, "m", depth)]
    built = build(folder, module, inputs, {"m": max(rows)}, target, as_one_file=True)
    with built.session(threads=1) as session, built.session(threads=3) as other:
        for count in rows:
            values = random_inputs(inputs, {"m": count}, integers=True)
            assert_matches(session.run(values), eager(module, values), 0, f"with {count} rows")
            values = random_inputs(inputs, {"m": count})
            assert all(map(torch.equal, session.run(values), other.run(values, repeats=3)))
    assert built.plan.metadata["workspace_bytes"] < 0.75 * 4 * max(rows) * columns


def _convolutions(w, x, residual):
    fused = (
        F.conv2d(x.permute(0, 3, 1, 2), w.square, w.square[:, 0, 0, 0], padding=1).permute(0, 2, 3, 1) + residual
    ).relu()
    grouped = F.conv2d(x.permute(0, 3, 1, 2), w.grouped, stride=(2, 1), padding=(3, 1), dilation=(2, 1), groups=3)
    return fused, grouped


def check_convolutions(folder, target, dtype, sizes=((1, 1, 1), (2, 9, 7), (3, 16, 11)), channels=48):
    """On a channels-last image, each is one kernel that stores nothing but its result."""
    generator = torch.Generator().manual_seed(0)
    shapes = {"square": (136, channels, 3, 3), "grouped": (15, channels // 3, 3, 2)}
    weights = {name: torch.randint(-1, 2, shape, generator=generator) for name, shape in shapes.items()}
    module = Function(_convolutions, **{name: x.to(getattr(torch, dtype)) for name, x in weights.items()})
    inputs = [spec(dtype, "n", "h", "w", count) for count in (channels, 136)]
    built = build(folder, module, inputs, dict(zip("nhw", sizes[-1], strict=True)), target, as_one_file=True)
    with built.session() as session:
        for size in sizes:
            values = random_inputs(inputs, dict(zip("nhw", size, strict=True)), integers=True)
            assert_matches(session.run(values, repeats=3), eager(module, values), 0, f"at {size}")
    assert (built.launches, built.plan.metadata["workspace_bytes"]) == (2, 0)
    return built


def check_upsampling(folder, target, dtype):
    """The convolution reads the small image. Padding other than its own leaves it as it is."""

    def upsampled(w, x):
        doubled = F.interpolate(x, scale_factor=2.0)
        return F.conv2d(doubled, w.filters, w.filters[:, 0, 0, 0], padding=1).relu(), F.conv2d(
            F.pad(doubled, (1, 3, 1, 1)), w.filters
        )

    filters = torch.randint(-2, 3, (24, 16, 3, 3), generator=torch.Generator().manual_seed(0))
    module, inputs = Function(upsampled, filters=filters.to(getattr(torch, dtype))), [spec(dtype, 2, 16, "h", "w")]
    built = build(folder, module, inputs, {"h": 17, "w": 20}, target, as_one_file=True)
    with built.session() as session:
        for height, width in ((1, 1), (2, 5), (17, 3)):
            values = random_inputs(inputs, {"h": height, "w": width}, integers=True)
            assert_matches(session.run(values), eager(module, values), 0, f"at {height}x{width}")
    assert "kTaps = 4" in str(built.plan.kernels) and "kTaps = 9" in str(built.plan.kernels)
