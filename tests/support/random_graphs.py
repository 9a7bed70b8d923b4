"""Seeded random models of views, broadcasts, reductions, matmuls, convolutions and mixed types, with dynamic dims.

One input has hard values: ties, constants, a huge mean, a mask's fill or an overflow of float16.
"""

import math
import os
import random

import torch
from torch.nn import functional as F

from tests.support.building import Function, build, spec
from tests.support.running import random_inputs

DIMS = {"a": {"min": 2, "max": 5}, "b": {"min": 3, "max": 40}}
SIZES = [{"a": 2, "b": 3}, {"a": 5, "b": 37}, {"a": 3, "b": 16}]
PROBES = [{"a": 3, "b": 7}, {"a": 4, "b": 11}, {"a": 5, "b": 4}]  # sizes that agree at all are the same expression

OTHER_TYPES = ("int64", "int32", "int16", "int8", "uint8", "bool", "float64")


def seeds(usual):
    return range(int(os.environ.get("AITBUILD_TEST_GRAPHS", usual)))


def _mixed(rng, dtype):
    """Arithmetic in another type, which is then promoted by meeting floats."""
    own = [lambda z: z, lambda z: z * 2 - 1, lambda z: z > 0, lambda z: z.flip(-1) + z, lambda z: z.cumsum(-1) % 3]
    own += [lambda z: z // 2, lambda z: z.amax(-1, True), lambda z: z.to(torch.int16) * -1] * (dtype != "bool")
    first, meet = (
        rng.choice(own),
        rng.choice([torch.add, torch.mul, torch.maximum, lambda t, z: torch.where(z != 0, t, z)]),
    )
    return lambda t, z: meet(t, first(z)).float()


def _unary(rng, x):
    """An operation on one tensor, chosen for its rank and its fixed sizes."""
    rank = x[0].dim()
    axis, other = rng.randrange(rank), rng.randrange(rank)
    sizes = {probe.shape[axis] for probe in x}
    fixed = min(sizes) if len(sizes) == 1 else None
    order, keep, shift = rng.sample(range(rank), rank), rng.random() < 0.6 or rank == 1, rng.randint(1, 3)
    peak = max(float(probe.abs().max()) for probe in x[:2])
    period = peak if peak > 100 else 1  # one rounding of a large number would show in its sine
    choices = [
        lambda t: t.permute(order),
        lambda t: t.transpose(axis, other).contiguous(),
        lambda t: t.flatten(min(axis, other), max(axis, other)),
        lambda t: t.flip(axis),
        lambda t: F.pad(t.movedim(axis, -1), (shift, 1), value=0.5).movedim(-1, axis),
        lambda t: torch.cat([t, t.narrow(axis, 0, 1) * 2, -t], axis),
        lambda t: t.sum(axis, keep) * 0.25,
        lambda t: t.amax(axis, keep),
        lambda t: t.mean((axis, other) if axis != other else axis, True),
        lambda t: t.softmax(axis),
        lambda t: t - t.mean(axis, True),
        lambda t: t * torch.rsqrt(t.square().mean(axis, True) + 1),
        lambda t: t.tanh() + 0.5,
        lambda t: F.gelu(t) * 2,
        lambda t: torch.where(t > 0, t, t * t),
        lambda t: (t.double() / period).sin().float(),
        lambda t: t + (torch.arange(t.shape[-1]) % 3).to(torch.int8),
        lambda t: t.index_select(axis, (torch.arange(4) * shift) % t.shape[axis]),
    ]
    choices += [
        lambda t: t.cumsum(axis) / t.shape[axis],
        lambda t: t.sort(axis, descending=keep)[0],
        lambda t: t.index_add(axis, torch.arange(t.shape[axis]) // 2, t.flip(axis)),
    ]
    if rank in (3, 4) and len(channels := {probe.shape[1] for probe in x}) == 1 and min(channels) <= 64:
        groups = rng.choice([1, min(channels)])
        kernel = torch.randn(rng.choice([1, 8]) * groups, min(channels) // groups, *[shift] * (rank - 2))
        kernel /= kernel[0].numel() ** 0.5
        convolve, pool = (F.conv1d, F.max_pool1d) if rank == 3 else (F.conv2d, F.avg_pool2d)
        choices += [lambda t: convolve(t, kernel, stride=1 + keep, padding=shift, groups=groups)] * 6
        choices += [lambda t: pool(t, 3, 1, 1)] * 2
    if rank < 5:
        choices += [lambda t: t.unsqueeze(axis), lambda t: t.unsqueeze(0).expand(2, *t.shape)]
    if rank > 1:
        choices.append(lambda t: t.select(axis, -1))
    if fixed and fixed > 2:
        choices += [lambda t: t.narrow(axis, 1, fixed - 2), lambda t: t.movedim(axis, 0)[::2]]
    if fixed and fixed % 2 == 0 and rank < 5:
        choices += [lambda t: t.unflatten(axis, (2, -1)), lambda t: t.unflatten(axis, (-1, 2))]
    if fixed and fixed <= 200:
        weight = torch.randn(rng.choice([1, 7, 16, 40]), fixed) / fixed**0.5
        choices += [lambda t: F.linear(t.movedim(axis, -1), weight, weight[:, 0])] * 5
    return rng.choice(choices)


def _binary(rng, x, y):
    def agree(first, second, or_one=False):
        pairs = [(p.shape[first], q.shape[second]) for p, q in zip(x, y, strict=True)]
        return all(m == n for m, n in pairs) or (or_one and any(set(side) == {1} for side in zip(*pairs, strict=True)))

    rank, choices = min(x[0].dim(), y[0].dim()), []
    if all(agree(-axis, -axis, or_one=True) for axis in range(1, rank + 1)):
        choices += [torch.add, torch.mul, torch.maximum, lambda p, q: p - q.tanh()]
    if rank > 1 and agree(-1, -1) and all(agree(-axis, -axis, or_one=True) for axis in range(3, rank + 1)):
        choices += [lambda p, q: p @ q.mT / p.shape[-1]]
        choices += [lambda p, q: F.scaled_dot_product_attention(p, q, q, scale=0.2)] * (
            x[0].shape[:-2] == y[0].shape[:-2]
        )
    return rng.choice(choices) if choices else None


def _with_several_readers(rng, rank):
    """A computed value meets itself again, by way of a reduction or a copy. Rounded twice, it would give NaN or 0."""
    axis, factor = rng.randrange(rank), rng.uniform(0.1, 0.9)
    compute = rng.choice([lambda t: t * factor, lambda t: t * factor + 0.1, lambda t: t.tanh() * factor, lambda t: t])
    read = rng.choice(
        [
            lambda y: (y - y.amin(axis, True)).sqrt().amin(axis, True) + y,
            lambda y: (y.amax(axis, True) - y).sqrt().amin(axis, True) + y,
            lambda y: (y == y.amax(axis, True)).any(axis, True) + y,
            lambda y: (y - y.sort(axis)[0].narrow(axis, 0, 1)).sqrt().amin(axis, True) + y,
            lambda y: (torch.cat([y, y.flip(axis)], axis).amax(axis, True) - y).sqrt().amin(axis, True) + y,
        ]
    )
    return lambda t: read(compute(t))


def _hard(rng, rank):
    """An operation on an input, made for one kind of hard value, and a function that gives normal data that kind."""
    axis, level = rng.randrange(rank), rng.choice([101325.3, -3e6, 1e4 / 3])
    fill = rng.choice([-1e4, -1e9, torch.finfo(torch.float32).min, -math.inf])

    def masked(t):
        return (t * 0.7).masked_fill((t < 0) & (t < t.amax(axis, True)), fill)

    def overflowing(t):
        y = t.half() * t.half()
        return torch.where(y.isinf(), -1, y.float() / 1e4)

    def standardised(t):
        centred = t - t.mean(axis, True)
        return centred * (centred.square().mean(axis, True) + 1e-5).rsqrt()

    norms = [standardised, lambda t: F.layer_norm(t, t.shape[-1:]), lambda t: t.var(axis, correction=0, keepdim=True)]
    ties = [
        lambda t: t + t.argmax(axis, True) % 3,
        lambda t: t + t.sort(dim=axis, stable=True)[1] % 3,
        lambda t: t + t.cummin(axis)[1] % 3,
    ]
    return rng.choice(
        [
            (rng.choice(ties), torch.round),
            (rng.choice(norms), lambda t: torch.full_like(t, level)),
            (rng.choice(norms), lambda t: t + level),
            (rng.choice([lambda t: masked(t).softmax(axis), lambda t: masked(t).amax(axis, True)]), lambda t: t),
            (overflowing, lambda t: t * 200),
        ]
    )


def random_model(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    width = rng.choice([1, 6, 8, 24])
    inputs = [spec("float32", "a", "b", width), spec("float32", *rng.choice([("b", width), ("a", 1, width), (width,)]))]
    inputs.append(
        spec(
            dtype := rng.choice(OTHER_TYPES),
            *rng.choice([("a", "b", 1), ("b", width)]),
            values=(0, 1 + 2 * (dtype != "bool")),
        )
    )
    inputs.append(spec("float32", "a", "b", width))
    hard, harden = _hard(rng, 3)

    def draw(sizes):
        *ordinary, last = random_inputs(inputs, sizes)
        return [*ordinary, harden(last)]

    values = list(zip(*map(draw, PROBES), strict=True))
    mixed = _mixed(rng, dtype)
    values[2] = list(map(mixed, values[0], values[2]))
    values[3] = list(map(hard, values[3]))
    program = []
    while len(program) < 12:
        operands = [max(rng.randrange(len(values)) for _ in range(3)), rng.randrange(len(values))][
            : rng.choice([1, 1, 2])
        ]
        operation = (_unary if len(operands) == 1 else _binary)(rng, *(values[number] for number in operands))
        if len(operands) == 1 and rng.random() < 0.12:
            operation = _with_several_readers(rng, values[operands[0]][0].dim())
        if operation is not None:
            result = [operation(*(values[number][probe] for number in operands)) for probe in range(len(PROBES))]
            if result[1].numel() < 6_000:
                values.append(result)
                program.append((operation, operands))
    used = {number for _, operands in program for number in operands}
    kept = [number for number in range(len(inputs) - 1, len(values)) if number not in used or rng.random() < 0.15]

    def run(first, *tensors):
        tensors = [*tensors[:2], mixed(tensors[0], tensors[2]), first(tensors[3])]
        for operation, operands in program:
            tensors.append(operation(*(tensors[number] for number in operands)))
        return [tensors[number] for number in kept]

    def exactly(*tensors):
        """Eager's own float32 is no reference for a mean that dwarfs the spread."""
        return run(lambda t: hard(t.double()).float(), *tensors)

    return Function(lambda _, *tensors: run(hard, *tensors)), inputs, draw, exactly


def check_random_model(seed, folder, target, precision=None):
    """Values are of order 1, and some are differences that cancel, so the error is measured against at least 1."""
    module, inputs, draw, exactly = random_model(seed)
    tolerance = 3e-2 if precision else 1e-4
    with build(folder, module, inputs, DIMS, target, precision, as_one_file=True).session() as session:
        for sizes in SIZES:
            values = draw(sizes)
            for result, expected in zip(session.run(values), exactly(*values), strict=True):
                assert result.shape == expected.shape
                error = float((result - expected).abs().max() / max(1, expected.abs().max()))
                assert error <= tolerance, f"error {error:.1e} at {sizes}"
