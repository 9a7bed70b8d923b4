"""GPU kernels that divide or cut short their work: long rows, strips of pixels, and attention up to a horizon."""

import math

import torch
from torch.nn import functional as F

from tests.support.building import Function, build, spec
from tests.support.running import assert_matches, eager, random_inputs


def _long_rows(w, x, image):
    signs = torch.where(x > 1, -1.0, 1.0)
    exact = x.sum(-1), signs.prod(), (x - 3).amax(-1), (x > -2).all(-1), x.long().argmin(-1), image.sum((1, 2))
    loud = (x * 10).exp()  # beyond float16
    planes = image.permute(0, 3, 1, 2).contiguous()  # with channels last, eager's long group norms are off by 3e-4
    return *exact, loud / loud.sum(-1, keepdim=True), F.group_norm(planes * 200, 3)


def check_long_rows(folder, target, precision, sizes=((1, 1), (17, 5), (20_003, 70))):
    module, inputs = Function(_long_rows), [spec("float32", 2, "n"), spec("float32", 2, "h", 61, 6)]
    built = build(folder, module, inputs, dict(zip("nh", sizes[-1], strict=True)), target, precision, as_one_file=True)
    with built.session() as session:
        for size in sizes:
            values = random_inputs(inputs, dict(zip("nh", size, strict=True)), integers=True)
            results, expected = session.run(values), eager(module, values)
            assert_matches(results[:-2], expected[:-2], 0, f"at {size}")
            assert_matches(results[-2:], expected[-2:], 2e-3 if precision else 1e-5, f"at {size}")


def _depthwise(w, x):
    image = x.permute(0, 3, 1, 2)
    return (
        (F.conv2d(image, w.taps[..., :3, :3], w.taps[:, 0, 0, 0], padding=1, groups=24) + image).relu(),
        F.conv2d(image, w.taps[..., :5], stride=(1, 2), padding=(6, 2), dilation=(2, 1), groups=24),
        F.conv1d(image[:, :5, 0], w.taps[:5].flatten(2)[..., :31], padding=15, groups=5),
    )


def check_depthwise(folder, target, dtype, sizes=((1, 1, 1), (2, 3, 8), (2, 9, 15))):
    taps = torch.randint(-1, 2, (24, 1, 7, 7), generator=torch.Generator().manual_seed(0))
    module, inputs = Function(_depthwise, taps=taps.to(getattr(torch, dtype))), [spec(dtype, "n", "h", "w", 24)]
    built = build(folder, module, inputs, dict(zip("nhw", sizes[-1], strict=True)), target, as_one_file=True)
    with built.session() as session:
        for size in sizes:
            values = random_inputs(inputs, dict(zip("nhw", size, strict=True)), integers=True)
            assert_matches(session.run(values), eager(module, values), 0, f"at {size}")


def _masked(w, q, k, keep, ends):
    row, column = torch.arange(q.shape[2])[:, None], torch.arange(k.shape[2])
    with_horizons = (
        (column <= row + (k.shape[2] - q.shape[2])) & keep[:, None, None],
        column < ends[:, None, :, None],
        torch.where((column - 70 > row) | (column < row - 9), -math.inf, 0.5),
    )
    without = column >= row, (column <= row) | keep[:, None, None], torch.where(column > row, -3.0, 0.0)
    return [F.scaled_dot_product_attention(q, k, k, mask) for mask in (*with_horizons, *without)]


def check_horizons(folder, target, sizes=((1, 1, 1), (2, 70, 33), (2, 130, 260))):
    """Some queries see no key, and some ends are the extremes of their type."""
    inputs = [spec("float32", "b", 2, count, 32) for count in "qk"]
    inputs += [spec("bool", "b", "k"), spec("int64", "b", "q", values=(-9, 140))]
    module, dims = Function(_masked), dict(zip("bqk", map(max, *sizes), strict=True))
    built = build(folder, module, inputs, dims, target, "float16", as_one_file=True)
    with built.session() as session:
        for size in sizes:
            values = random_inputs(inputs, dict(zip("bqk", size, strict=True)))
            values[-1][0, 0], values[-1][-1, -1] = -(2**63), 2**63 - 1
            assert_matches(session.run(values), eager(module, values), 2e-3, f"at {size}")
    assert [str(built.plan.kernels).count(f"kHasHorizon = {word}") for word in ("true", "false")] == [3, 3]


def check_norms_in_one_pass(folder, target, precision):
    """Of a channels-last image whose mean may be a million times its spread, and whose last part is not whole."""

    def normed(_, x):
        return F.group_norm(x.permute(0, 3, 1, 2), 2), x.var((1, 2))

    inputs = [spec("float32", 2, "h", 61, 12)]
    built = build(folder, Function(normed), inputs, {"h": 70}, target, precision, as_one_file=True)
    with built.session() as session:
        for height, offset in ((1, 0), (37, 0), (70, 1e6)):
            x = torch.randn(2, height, 61, 12, generator=torch.Generator().manual_seed(0)) + offset
            expected = [y.float() for y in normed(None, x.double() - offset)]
            assert_matches(session.run([x]), expected, 2e-3 if precision else 1e-5, f"at {height}")
        x[1, 3, 5, 7] = math.inf
        assert all(torch.equal(a.isnan(), b.isnan()) for a, b in zip(session.run([x]), normed(None, x), strict=True))
    return built.launches


def _in_order(w, x, places):
    sums = torch.zeros(50, 3).index_add(0, places, x), torch.zeros(50, 3).index_reduce(0, places, x, "amax")
    each_its_own = torch.zeros(50, 3).scatter_add(0, torch.stack([places, 49 - places, places // 7], 1), x)
    return *sums, each_its_own, torch.zeros(50, 3).index_copy(0, places, x), x.cumsum(0), x.T.sort(stable=True)[1]


def check_long_orders(folder, target, longest):
    """Scatters whose places come in runs, long or short, or in no order; and scans and sorts past their tiles."""
    module, inputs = Function(_in_order), [spec("float32", "n", 3), spec("int64", "n", values=(0, 49))]
    built = build(folder, module, inputs, {"n": longest}, target, as_one_file=True)
    with built.session() as session:
        for count, is_sorted in ((1, True), (70, True), (150, False), (longest, True)):
            x, places = random_inputs(inputs, {"n": count}, integers=True)
            values = [x, places.sort()[0] if is_sorted else places]
            assert_matches(session.run(values), eager(module, values), 0, f"at {count}")
