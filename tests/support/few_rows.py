"""Checks of the kernels for few rows and few queries, which every back end runs."""

import itertools
from unittest import mock

import torch
from torch import nn
from torch.nn import functional

from aitbuild.passes import few_rows
from tests.support.building import Function, build, spec
from tests.support.running import INDEX_OUT_OF_RANGE, assert_matches, eager, failing, random_inputs

TOLERANCES = {None: 1e-4, "float16": 5e-3, "bfloat16": 4e-2}


def for_any_weights():
    """Lets a model as small as a test's have a second schedule for few rows."""
    return mock.patch.object(few_rows, "LEAST_WEIGHTS", 1)


def few_launches(built):
    return built.plan.metadata["functions"][0]["launches_with_few_rows"]


def _small(*shape):
    return torch.randint(-1, 2, shape).float()


def check_products(folder, target, dtype, depth=328, columns=75, rows=(1, 2, 8, 9, 16, 17)):
    """Siblings, a gate, a prologue and epilogues, on integers that are small enough to be exact in any type."""

    def layers(weights, x, residual):
        shifted = x - x.amax(-1, keepdim=True)
        gated = functional.linear(shifted, weights.gate).clamp(-3, 3) * functional.linear(shifted, weights.up).clamp(
            -3, 3
        )
        return gated, functional.linear(shifted, weights.other) + residual, shifted, functional.linear(x, weights.alone)

    torch.manual_seed(0)
    sparse = {
        name: _small(columns, depth) * (torch.rand(columns, depth) < 24 / depth)
        for name in ("gate", "up", "other", "alone")
    }
    module = Function(layers, **sparse).to(getattr(torch, dtype))
    inputs = [spec(dtype, "n", depth), spec(dtype, "n", columns)]
    with for_any_weights():
        built = build(folder, module, inputs, {"n": max(rows)}, target, as_one_file=True)
    with built.session() as session:
        for count in rows:
            values = random_inputs(inputs, {"n": count}, integers=True)
            assert_matches(session.run(values, repeats=2), eager(module, values), 0, f"with {count} rows")
    return built


def _halves(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * torch.cat([cos, cos], -1) + torch.cat([-second, first], -1) * torch.cat([sin, sin], -1)


def _neighbours(x, cos, sin):
    first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
    return torch.stack([first * cos - second * sin, second * cos + first * sin], -1).flatten(-2)


def _first_half(x, cos, sin):
    quarter = x.shape[-1] // 4
    return torch.cat(
        [_halves(x[..., : 2 * quarter], cos[..., :quarter], sin[..., :quarter]), x[..., 2 * quarter :]], -1
    )


ROTATIONS = {"halves": _halves, "neighbours": _neighbours, "the first half": _first_half}


class Layer(nn.Module):
    """A decoder's layer, with one weight for its queries, keys and values, and a cache for each sequence."""

    def __init__(self, rotation, sequences=2, heads=6, key_heads=2, head=32, context=288):
        super().__init__()
        self.rotate, self.head, self.widths = ROTATIONS[rotation], head, [heads * head, *[key_heads * head] * 2]
        width = self.widths[0]
        self.first_norm, self.norm = nn.RMSNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, sum(self.widths)), nn.Linear(width, width)
        self.gate_and_up, self.down = nn.Linear(width, 2 * 72), nn.Linear(72, width)
        for name in ("keys", "values"):
            self.register_buffer(name, torch.randn(sequences, key_heads, context, head))

    def forward(self, x, slots, cos, sin):
        parts = self.qkv(self.first_norm(x)).split(self.widths, -1)
        query, key, value = (part.unflatten(-1, (-1, self.head)) for part in parts)
        cos, sin, sequence = cos[:, :, None], sin[:, :, None], torch.arange(len(self.keys))[:, None]
        self.keys[sequence, :, slots], self.values[sequence, :, slots] = self.rotate(key, cos, sin), value
        is_seen = torch.arange(self.keys.shape[2]) <= slots[:, None, :, None]
        query = self.rotate(query, cos, sin).transpose(1, 2)
        attended = functional.scaled_dot_product_attention(query, self.keys, self.values, is_seen, enable_gqa=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_and_up(self.norm(x)).chunk(2, -1)
        return x + self.down(functional.silu(gate) * up)

    def inputs(self, count="n"):
        sequences, _, context, _ = self.keys.shape
        angles = spec("float32", sequences, count, self.head // 2)
        return [
            spec("float32", sequences, count, self.widths[0]),
            spec("int64", sequences, count, values=(0, context - 1)),
            angles,
            angles,
        ]


def check_layer(folder, target, precision, rotation, **options):
    """Both schedules take turns on one cache. Some slots repeat, and then the last token's keys must stay."""
    torch.manual_seed(0)
    module = Layer(rotation)
    with for_any_weights():
        built = build(folder, module, module.inputs(), {"n": 12}, target, precision, as_one_file=True, options=options)
    with built.session() as session:
        for count, repeats_slots in ((1, False), (12, False), (3, True), (8, False), (1, False)):
            values = random_inputs(module.inputs(), {"n": count})
            values[1] = values[1][:, :1].expand(-1, count).contiguous() if repeats_slots else values[1]
            assert_matches(session.run(values), eager(module, values), TOLERANCES[precision], f"with {count} tokens")
        values[1][1] = 288
        with failing(INDEX_OUT_OF_RANGE, "out of range for size 288"):
            session.run(values)
    return built


def check_attention(folder, target, dtype, head, value_head, heads, key_heads, keys=700):
    """With a length from data, what lies past it cannot matter. A window and a row with no key need no horizon."""

    def attend(_, query, key, value, length, bias):
        is_filled = torch.arange(keys) < length[:, None, None, None]
        return [
            functional.scaled_dot_product_attention(query, key, value, x, enable_gqa=True) for x in (is_filled, bias)
        ]

    inputs = [
        spec(dtype, 2, heads, "n", head),
        spec(dtype, 2, key_heads, keys, head),
        spec(dtype, 2, key_heads, keys, value_head),
        spec("int64", 2, values=(1, keys)),
        spec(dtype, 2, heads, "n", keys),
    ]
    module = Function(attend)
    built = build(folder, module, inputs, {"n": 3}, target, as_one_file=True)
    with built.session() as session:
        for count, lengths in zip(itertools.cycle((1, 3, 2)), ((0, keys), (1, 129), (257, keys - 1))):
            values = random_inputs(inputs, {"n": count})
            values[3] = torch.tensor(lengths)
            values[4][0, :, :, 40:-70], values[4][1, 0] = -torch.inf, -torch.inf
            results = session.run(values)
            assert_matches(results, eager(module, values), TOLERANCES.get(dtype, 1e-4), f"at {lengths}")
            for sequence, length in enumerate(lengths):
                values[1][sequence, :, length:] = values[2][sequence, :, length:] = torch.nan
            if count == 1:
                assert torch.equal(session.run(values)[0], results[0])
    return built


def check_scatters(folder, target, count=203, slots=260):
    """A prompt's places ascend, and are written at once. A place that repeats anywhere must keep its order."""

    def write(_, cache, places, x):
        return (
            cache.index_copy(1, places, x),
            cache.index_add(1, places, x),
            cache[0, :, 0].index_add(0, places, x[0, :, 0]),
        )

    inputs = [spec("float32", 3, slots, 5), spec("int64", "n"), spec("float32", 3, "n", 5)]
    built = build(folder, Function(write), inputs, {"n": count}, target, as_one_file=True)
    ascending = torch.arange(count) + 2
    repeating = [ascending - (torch.arange(count) >= at).long() for at in (*range(1, 15), count - 1)]
    with built.session() as session:
        for places in (ascending, ascending[:9], ascending[:1], ascending.flip(0), ascending % 7, *repeating):
            cache, x = _small(3, slots, 5), torch.randint(99, (3, len(places), 5)).float()
            last = cache.clone()
            for column, place in enumerate(places):
                last[:, place] = x[:, column]
            expected = (last, *write(None, cache, places, x)[1:])
            assert all(map(torch.equal, session.run([cache, places, x]), expected)), places
        with failing(INDEX_OUT_OF_RANGE, f"out of range for size {slots}"):
            session.run([cache, ascending + slots - count, x])
