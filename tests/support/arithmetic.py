"""Hard values for every back end: each check ends in the right value or a clear error."""

import math

import torch
from torch import nn
from torch.nn import functional as F

from tests.support.building import Function, build, spec
from tests.support.running import CHECK_FAILED, OVERFLOW, assert_matches, eager, failing


def _session(folder, target, function, inputs, dims=None, precision=None, **weights):
    module = function if isinstance(function, nn.Module) else Function(function, **weights)
    return build(folder, module, inputs, dims, target, precision, as_one_file=True).session()


def _randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def _above_minimum(y, axis=-1):
    return (y - y.amin(axis, keepdim=True)).sqrt()


def _readers(w, x):
    product = x @ w.weight
    doubled = torch.cat([x * 0.7, x], -1)
    scaled = (x * 0.3, x * 0.3 + 0.1, x.exp() * 1.1, F.gelu(x), product, product * 0.3, x / 3)
    return [
        *(_above_minimum(y, axis) for y in scaled for axis in (0, 1)),
        (x * 0.7 - (doubled @ w.wide * 0 + doubled).amin(-1, keepdim=True)).sqrt(),
    ]


def check_one_value_for_all_readers(folder, target, precision=None):
    weights = {"weight": _randn(16, 48), "wide": _randn(32, 32)}
    with _session(folder, target, _readers, [spec("float32", 64, 16)], None, precision, **weights) as session:
        *results, copied = session.run([_randn(64, 16)])
    for number, result in enumerate(results):
        assert (result.amin(number % 2) == 0).all(), f"output {number}"
    assert not copied.isnan().any()


def check_one_half_value_for_all_readers(folder, target):
    check_one_value_for_all_readers(folder, target, "float16")


def _statistics(w, x, image):
    centred = x - x.mean(-1, keepdim=True)
    return [
        F.layer_norm(x, [100]),
        x.var(-1),
        x.std(0),
        centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt(),
        F.group_norm(image, 2),
        F.instance_norm(image),
        F.batch_norm(image, None, None, training=True),
    ]


def check_means_that_dwarf_the_spread(folder, target):
    shapes = [(3, 100), (1, 4, 100, 90)]
    with _session(folder, target, _statistics, [spec("float32", *shape) for shape in shapes]) as session:
        for level in (101325.3, 3e9, -0.1):
            assert not any(x.any() for x in session.run([torch.full(shape, level) for shape in shapes]))
        for level, spread in ((101325.3, 0.02), (1e6, 1)):
            values = [level + spread * _randn(*shape) for shape in shapes]
            exact = _statistics(None, *(x.double() for x in values))
            assert_matches(session.run(values), [x.float() for x in exact], 1e-4)


def _tests(w, x):
    y, z = x * x, x * 1.001 + 0.25
    return (
        y,
        y.isinf(),
        y.isfinite(),
        torch.where(y == math.inf, 0, y),
        z > x,
        z.floor(),
        z.int(),
        z.argmax(),
        z.sort()[0],
    )


def check_tests_see_the_rounded_value(folder, target):
    for dtype in (torch.float16, torch.bfloat16):
        x = torch.cat([torch.tensor([256.0, 255.9, 1e-4]), _randn(500) * 300]).to(dtype)
        inputs = [spec(str(dtype).removeprefix("torch."), len(x))]
        with _session(folder / str(dtype), target, _tests, inputs) as session:
            for result, expected in zip(session.run([x]), _tests(None, x), strict=True):
                torch.testing.assert_close(result, expected, rtol=0, atol=0)


def check_long_sums(folder, target, rows=10**7, precision=None):
    def sums(w, x):
        return x.t() @ x, x.sum(0), x[:, 0].sum(), x.cumsum(0)[-1]

    tolerance = 1e-3 if precision else 3e-5
    with _session(folder, target, sums, [spec("float32", "n", 4)], {"n": rows}, precision) as session:
        for x in (torch.full((rows, 4), 0.1), _randn(rows - 3, 4).abs(), _randn(5, 4)):
            x = x.half().float() if precision else x
            assert_matches(session.run([x]), [y.float() for y in sums(None, x.double())], tolerance)


class _Positions(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("frequencies", 10000 ** -(torch.arange(0, 32, 2) / 32))
        self.register_buffer("slopes", 2 ** -torch.arange(1.0, 3).view(2, 1, 1))
        self.register_buffer("features", _randn(32, 24) * 40)
        self.linear, self.exact = nn.Linear(32, 32), nn.Linear(32, 32)

    def forward(self, x, positions):
        angles = (self.frequencies[:, None] @ positions[None].float()).t()
        angles = torch.cat([angles, angles], -1)
        rotated = self.linear(x) * angles.cos() + x * angles.sin()
        heads = x.view(-1, 2, 16).transpose(0, 1)
        scores = heads[:, -4:] @ heads.mT / 4 + self.slopes * positions.float()  # as ALiBi has them
        with torch.autocast("cuda", enabled=False):
            exact = self.exact(x + 100) - self.exact(torch.full_like(x, 100))
        return rotated, scores.softmax(-1) @ heads, (x @ self.features).sin() @ self.features.t(), exact


def check_positions_and_angles_stay_wide(folder, target):
    module, inputs = _Positions(), [spec("float32", "n", 32), spec("int64", "n")]
    with _session(folder, target, module, inputs, {"n": {"min": 5, "max": 1024}}, "bfloat16") as session:
        values = [_randn(1024, 32), torch.arange(3000, 4024)]
        assert_matches(session.run(values), eager(module, values), 1e-2)


class _Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32)) for _ in range(2))

    def forward(self, x):
        for block in self.blocks:
            x = x + block(x)
        return x


def check_overflow_is_reported(folder, target):
    torch.manual_seed(0)
    module, x = _Residual(), _randn(4, 32)
    with _session(folder, target, module, [spec("float32", 4, 32)], None, "float16") as session:
        with failing(OVERFLOW, "blocks.0.* is too large for float16.*keep_float32"):
            session.run([x.index_fill(1, torch.tensor(7), 5e5)])
        assert_matches(session.run([x * 1000]), eager(module, [x * 1000]), 5e-3)


def _masks(w, x, keep, added):
    scores, least = x @ w.weight, torch.finfo(torch.float32).min
    masked = [
        scores.masked_fill(~keep, -1e9),
        scores + (1 - keep.float()) * least,
        (scores + added) / 0.5,
        scores + w.mask,
        torch.where(keep, scores, w.fill),
        F.pad(scores[:, :20], (0, 12), value=-1e9),
    ]
    attended = F.scaled_dot_product_attention(*[x[None, None]] * 3, added[:, :8] + keep[:, :8])
    return [*(y.softmax(-1) @ w.weight for y in masked), masked[0].amax(-1), attended, masked[0].log_softmax(-1).exp()]


def check_masks_keep_working(folder, target):
    keep = _randn(8, 32) > 0
    keep[:, 0] = True
    added = torch.where(keep, 0, -1e9)
    module = Function(_masks, weight=_randn(32, 32) / 6, mask=added.flip(0), fill=torch.tensor(-1e9))
    inputs = [spec("float32", 8, 32), spec("bool", 8, 32), spec("float32", 8, 32)]
    with _session(folder, target, module, inputs, None, "float16") as session:
        values = [_randn(8, 32).flip(1), keep, added]
        assert_matches(session.run(values), eager(module, values), 5e-3)


def _checking(w, x, classes, divisor, count):
    torch._assert_async((x < 100).all(), 'x is over 100% "of" its limit')
    torch._check(count.item() >= 0)
    whole = x.long()
    return (
        F.one_hot(classes, 5),
        whole // divisor[0],
        whole % divisor[1],
        whole.fmod(divisor[2]),
        x * (8 // count.item()),
    )


def check_failed_checks(folder, target):
    integers = [spec("int64", *shape, values=(1, 4)) for shape in ([3], [3], [])]
    good = [_randn(2, 3) * 9, torch.tensor([0, 4, 2]), torch.tensor([3, -2, 5]), torch.tensor(3)]
    cases = [
        (0, good[0] + 200, r'assertion failed: x is over 100% "of" its limit .*building.py:\d+: return'),
        (1, torch.tensor([0, 5, 2]), "one_hot"),
        (1, torch.tensor([0, -1, 2]), "one_hot"),
        *((2, 1 - torch.eye(3, dtype=torch.int64)[n], "an integer is divided by zero") for n in range(3)),
        (3, torch.tensor(-1), "assertion failed"),
        (3, torch.tensor(0), "divided by zero"),
    ]
    with _session(folder, target, _checking, [spec("float32", 2, 3), *integers]) as session:
        for position, bad, message in cases:
            with failing(CHECK_FAILED, message):
                session.run([*good[:position], bad, *good[position + 1 :]])
            assert_matches(session.run(good), _checking(None, *good), 0)


CHECKS = [
    check_one_value_for_all_readers,
    check_one_half_value_for_all_readers,
    check_means_that_dwarf_the_spread,
    check_tests_see_the_rounded_value,
    check_positions_and_angles_stay_wide,
    check_overflow_is_reported,
    check_masks_keep_working,
    check_failed_checks,
]
