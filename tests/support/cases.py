"""One table of small models, which every back end runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F

from aitbuild.formats.comparisons import DEFAULT_TOLERANCES
from examples.transformer.model import Encoder
from tests.support.building import Function, build, spec
from tests.support.running import assert_matches, eager, random_inputs


@dataclass(frozen=True)
class Case:
    make: Callable[[], nn.Module]
    inputs: list
    dims: dict
    sizes: list  # tuples, in the order of the dims
    halves: bool = True  # whether it is also run with a half `precision`


CASES = {}


def case(inputs, dims=None, sizes=((),), halves=True, **weights):
    def register(function):
        def make():
            return Function(
                function, **{name: torch.randn(shape) / shape[-1] ** 0.5 for name, shape in weights.items()}
            )

        CASES[function.__name__] = Case(make, inputs, dims or {}, list(sizes), halves)

    return register


def build_case(name, folder, target, precision, as_one_file=False):
    torch.manual_seed(0)
    module = CASES[name].make()
    return module, build(
        folder, module, CASES[name].inputs, CASES[name].dims, target, precision, as_one_file=as_one_file
    )


def check_case(name, folder, target, precision):
    module, built = build_case(name, folder, target, precision, as_one_file=True)
    with built.session() as session:
        for number, sizes in enumerate(CASES[name].sizes):
            inputs = random_inputs(CASES[name].inputs, dict(zip(CASES[name].dims, sizes, strict=True)))
            results = session.run(inputs, misaligned=number == 1, repeats=3)
            assert_matches(results, eager(module, inputs), DEFAULT_TOLERANCES[precision or "float32"], f"at {sizes}")


def f32(*shape):
    return spec("float32", *shape)


@case([f32("n", 24), f32(24)], {"n": 70}, [(1,), (7,), (70,)])
def activations(w, x, y):
    positive = x.abs() + 0.1
    return (
        *(F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), x.relu(), x.sigmoid(), x.tanh(), F.elu(x)),
        *(F.leaky_relu(x, 0.2), F.softplus(x), F.hardswish(x), F.mish(x), F.relu6(x * 4), x.erf(), x.expm1()),
        *(x.sin() * y.cos(), positive.log(), positive.log1p(), positive.log2(), positive.rsqrt(), positive**y),
        *(x**2 - x**3, 2**x, 1 - x, 3 / positive, torch.add(x, y, alpha=3), x.clamp(-0.5, 0.5), torch.maximum(x, y)),
    )


@case(
    [spec("int64", "n", 5, values=(-9, 9)), spec("int32", 5, values=(1, 4)), f32("n", 1)], {"n": 9}, [(1,), (9,)], False
)
def integers_and_promotion(w, a, b, x):
    small, byte = a.to(torch.int8), a.to(torch.uint8)
    return (
        *(a + b, a // b, a // -b, a % b, a % -b, torch.fmod(a, b), a.div(b, rounding_mode="trunc"), a / b, a**2),
        *(a * 0.5, a + x, small * 100, byte - 7, byte > 100, -small, a.abs(), a.sign(), a & b, a | b, a ^ b, ~a),
        *((x * 9) // 2, (x * 9) % -2, (x * 9).long(), (x * 9).round(), (x * 9).floor(), x.double() * 1e-60, a.bool()),
        *(a > x, a == b, a != 2, (a > 0) & ~(x > 0), torch.logical_xor(a, x), (a > 0) + (x > 0), a.clamp(min=b)),
        *(torch.where(a > 0, x, 2), x.masked_fill(x > 0, -math.inf), (x / 0).isinf(), x.log().isnan(), x.log().relu()),
    )


@case([f32("b", "s", 12)], {"b": 4, "s": {"min": 4, "max": 19}}, [(1, 4), (3, 7), (4, 19)])
def views(w, x):
    b, s, _ = x.shape
    first, second, third = x.chunk(3, -1)
    return (
        *(x, x, x.transpose(0, 1), x.reshape(b, s, 3, 4).permute(2, 0, 3, 1).reshape(3, -1), x.flatten() * 2),
        *(x[:, 1:, ::5], x[:, -1], x[:, -2:], x[:, :-1] - x[:, 1:], x.flip(1, 2), x[:, None].expand(b, 2, s, 12) + 1),
        *(torch.cat([third, first * 2, second], -1), torch.cat([x, x[:, :2] + 1], 1), torch.stack([first, third], 1)),
        *(
            F.pad(x, (1, 2, 3, 0), value=0.5),
            F.pad(x, (-1, 1)).exp(),
            x.repeat(1, 2, 2),
            x.roll(2, -1),
            x.unbind(-1)[3],
        ),
        *(x.tril(), x * s, x / s**0.5, torch.arange(s) * 2 + 1, torch.arange(0.5, 3, 0.75), x.new_ones(b, 2)),
    )


@case([f32("n", 6)], {"n": 5}, [(1,), (5,)])
def changes_in_place(w, x):
    y = x * 2
    y += 1
    y[:, 1:3] = x[:, :2]
    y[:, 5].neg_()
    return y.relu_()


@case([f32(), f32(0, 3), f32(2, 3)], halves=False, scale=(3,))
def scalars_and_empty_tensors(w, x, empty, y):
    return x + 1, x * y, y.sum(), empty * 2, torch.cat([empty, y]), empty.sum(0), w.scale, w.scale * 2, empty.T @ empty


@case([f32("b", "s", 40)], {"b": 3, "s": 70}, [(1, 1), (3, 37), (2, 70)], scale=(40,), shift=(40,))
def reductions(w, x):
    return (
        *(x.sum(-1), x.mean(1), x.amax((0, 2), keepdim=True), x.amin(0), x.square().sum(), x.max(), x.var(-1)),
        *((x[..., :3] + 2).prod(-1), (x > 2).any(-1), (x > -2).all(1), (x > 0).sum(-1), x.softmax(1), x.softmax(-1)),
        *(
            x.log_softmax(-1),
            F.layer_norm(x, (40,), w.scale, w.shift),
            F.rms_norm(x, (40,), w.scale),
            F.normalize(x, dim=-1),
        ),
        *(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6) * w.scale, x.logsumexp(-1)),
    )


@case([f32(3, "n"), f32(2, 2056), f32(2, 30000)], {"n": 5000}, [(1,), (33,), (5000,)])
def long_rows(w, x, y, z):
    return x.softmax(-1), x.abs().sum(-1), F.layer_norm(y, (2056,)), F.layer_norm(z, (30000,)), z.amax(-1), z.exp()


@case([spec("int64", "b", 7, values=(0, 10)), f32("b", 11, 16)], {"b": 5}, [(1,), (5,)], table=(11, 16))
def gathers(w, ids, x):
    rows = torch.arange(x.shape[0])[:, None]
    return (
        *(
            F.embedding(ids, w.table),
            x[rows, ids],
            x[:, ids[0] - 11],
            x[:, :, ids[0]],
            x[rows, :, ids],
            w.table[ids.int()],
        ),
        *(x.gather(1, ids[..., None].expand(-1, -1, 3)), x.index_select(2, ids[0]), w.table[(x.amax(-1) > 1).long()]),
    )


_POSITIVE = [spec("float32", *shape, values=(0, 1)) for shape in (("b", "m", 20), ("b", 20, "m"), (20,))]


# A dot product that cancels has no small relative error in half precision.
@case(_POSITIVE, {"b": 3, "m": 70}, [(1, 1), (3, 33), (2, 70)], w=(9, 20), c=(9,))
def matmuls(w, x, y, v):
    return (
        *(
            x @ y,
            y @ x,
            x @ v,
            v @ y,
            w.w @ y,
            torch.addmm(w.c, x[0], w.w.T, beta=2, alpha=0.5),
            F.linear(x[:, 0], w.w),
        ),
        *(
            torch.einsum("bmk,nk->bnm", x.relu(), w.w),
            x[:, None] @ y[None],
            x.double() @ y.double(),
            (x > 0.5).long() @ (y > 0.5).long(),
        ),
    )


@case(
    [spec("int64", "b", "s", values=(0, 76))], {"b": 3, "s": 9}, [(1, 1), (3, 9)], table=(77, 24), a=(24, 4), b=(4, 24)
)
def tied_and_derived_weights(w, ids):
    hidden = F.linear(F.embedding(ids, w.table), torch.eye(24) + w.a @ w.b)
    return F.linear(hidden, w.table)


@case([f32("n", 16)], {"n": 40}, [(1,), (40,)], q=(24, 16), k=(8, 16), v=(5, 16), g=(24, 16), qb=(24,), vb=(5,))
def sibling_matmuls(w, x):
    return F.linear(x, w.q, w.qb), F.linear(x, w.k), F.linear(x, w.v, w.vb), F.silu(F.linear(x, w.g))


_ATTENTION_SIZES = [(1, 1, 1), (2, 37, 65), (1, 130, 300), (2, 64, 128)]


@case(
    [f32("b", 4, "q", 32), f32("b", 4, "k", 32), f32("b", 4, "k", 32), spec("bool", "b", 1, "q", "k"), f32("q", "k")],
    {"b": 2, "q": 130, "k": 300},
    _ATTENTION_SIZES,
)
def attention_masks(w, q, k, v, keep, bias):
    attend = F.scaled_dot_product_attention
    early = torch.arange(k.shape[2]) < 3
    return (
        *(attend(q, k, v), attend(q, k, v, keep), attend(q, k, v, bias, scale=0.3), attend(q, k, v, is_causal=True)),
        attend(q, k, v, keep & early),  # some rows see no key at all
        attend(q, k, v, ~early[None]),
        attend(q, k, v, torch.where(keep & early, 0.0, torch.finfo(torch.float32).min)),
        attend(q, k[:, :2], v[:, :2], enable_gqa=True).transpose(1, 2).flatten(2) * 2,
        torch.softmax(q @ k.transpose(-1, -2) / math.sqrt(32) + bias, -1) @ v,
    )


@case([f32(2, "q", 300), f32(2, "k", 300)], {"q": 70, "k": 150}, [(1, 1), (70, 150), (17, 33)])
def attention_head_sizes(w, x, y):
    sizes = [(5, 7), (24, 40), (40, 24), (64, 64), (80, 80), (128, 128), (256, 256), (300, 8)]
    return [F.scaled_dot_product_attention(x[..., :d], y[..., :d], y[..., -e:]) for d, e in sizes]


@case([f32(2, "q", 64), f32(2, 400, 64)], {"q": 150}, [(1,), (150,)])
def attention_over_fixed_keys(w, x, y):
    """Their last block is whole, short, or all but whole."""
    return [F.scaled_dot_product_attention(x, y[:, :keys], y[:, -keys:]) for keys in (128, 197, 383)]


@case(
    [f32("2*n", 4), f32("n+1", "m")], {"n": 9, "m": {"min": 8, "max": 64, "multiple_of": 8}}, [(1, 8), (4, 24), (9, 64)]
)
def derived_dims(w, x, y):
    return x.view(-1, 8).sum(1) + y[1:].sum(1), y.view(y.shape[0], -1, 4).softmax(1)


@case([f32("n", 5, 9), spec("int64", "n", 9, values=(0, 2))], {"n": 70}, [(1,), (33,), (70,)], halves=False)
def positions_and_scans(w, x, ties):
    with_nans = x.log()
    return (
        *(x.argmax(), x.argmin(1, keepdim=True), *x.max(0), *ties.min(-1), ties.argmax(0), with_nans.argmax(-1)),
        *(*x.cummax(0), *with_nans.cummin(-1), x.logcumsumexp(1), x.flatten().cumsum(0), x[..., 0].mT.cumsum(-1)),
        *(x.cumsum(0), (ties > 0).cumsum(1), (x + 1).cumprod(-1), ties.cumsum(0) * ties, x.sum().cumsum(0)),
        torch.full_like(ties, -3).cumsum(0),
        *(torch.arange(x.shape[0]).diff(prepend=torch.full((1,), first)).cumsum(0) for first in (-1, -2)),
    )


@case([f32("n", 300), spec("int32", 3, "n", values=(0, 5))], {"n": {"min": 3, "max": 70}}, [(3,), (33,), (70,)], False)
def sorting(w, x, ties):
    with_nans = x.log()
    return (
        *(*x.sort(), *x.sort(0, descending=True), *ties.sort(stable=True), ties.argsort(descending=True, stable=True)),
        *(
            *x.topk(5),
            *x.topk(3, 0, largest=False),
            *x.topk(100),
            x.flatten().topk(7)[1],
            x.flatten().argsort(stable=True),
        ),
        *(*with_nans.sort(stable=True), *x.median(1), *x.kthvalue(2, 0), torch.bucketize(x, x[0, :5].sort()[0])),
    )


@case([f32("n", 6), spec("int64", "n", 6, values=(0, 4)), f32(5, 6)], {"n": 700}, [(1,), (9,), (700,)], table=(5, 6))
def scatters(w, x, ids, base):
    rows, by_row, masked, stepped = ids[:, 0], base.clone(), x.clone(), base * 2
    by_row[rows - 5] = x
    masked[ids > 2] = -1
    stepped[1::2, ::3] = x[0, :2]
    stepped.diagonal().add_(1)
    kinds = [(kind, own) for kind in ("sum", "mean", "amax", "amin") for own in (False, True)]
    return (
        *(
            by_row,
            masked,
            stepped,
            base.scatter(0, ids, x),
            base.scatter(0, ids[:1], 7),
            w.table.scatter_add(0, ids, x),
        ),
        *(base.scatter_reduce(0, ids, x, kind, include_self=own) for kind, own in kinds),
        *(base.index_add(0, rows, x, alpha=2), base.index_put((ids, ids.flip(1)), x, accumulate=True)),
        *(x.masked_scatter(ids > 1, x.flip(0)), F.one_hot(ids, 5), ids.new_zeros(5).scatter_add(0, rows, rows)),
        *(F.embedding_bag(ids, w.table, mode=mode, padding_idx=3) for mode in ("sum", "mean", "max")),
        *(
            F.embedding_bag(ids.flatten(), base, F.pad(rows[:-1].cumsum(0), (1, 0)), mode=mode)
            for mode in ("sum", "mean", "max")
        ),
    )


@case([f32("n", 7)], {"n": 9}, [(1,), (9,)], halves=False)
def numbers_from_tensors_and_strides(w, x):
    top = x.max().item()
    return (
        *(x * top, x / (abs(top) + 1), torch.full_like(x, top * 2), x.clamp(max=top - 1), x + (x > 0).sum().item()),
        *(x.unfold(1, 3, 2), x.as_strided((2, 3), (1, 2), 1), (x.T * 2)[1:].as_strided((3,), (2,)), x[:1].diagonal(2)),
    )


@case([f32("n", 5), f32(5, 3)], {"n": 4}, [(1,), (4,)])
def sizes_that_may_be_zero(w, x, y):
    rest = x[1:]
    attended = F.scaled_dot_product_attention(x[None], rest[None], rest[None])
    return (
        rest.T @ rest,
        rest @ y,
        rest.sum(0),
        rest.cumsum(0),
        rest.sort(0)[0],
        rest.softmax(0),
        attended,
        rest.T.flatten(),
    )


class _Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 20, num_layers=2, bidirectional=True, batch_first=True)
        self.projecting = nn.LSTM(6, 16, proj_size=5, bias=False)
        self.gru = nn.GRU(6, 9, bidirectional=True)
        self.plain = nn.RNN(6, 8, num_layers=2, nonlinearity="relu")

    def forward(self, x, first):
        return self.lstm(x), self.projecting(x), self.gru(x.transpose(0, 1), first), self.plain(x[0])


CASES["recurrent_layers"] = Case(
    _Recurrent, [f32("b", "s", 6), f32(2, "b", 9)], {"b": 5, "s": 40}, [(1, 1), (3, 7), (5, 40)]
)
_IMAGES = ([f32("n", 6, "h", 11)], {"n": 3, "h": {"min": 9, "max": 20}}, [(1, 9), (2, 14), (3, 20)])


@case(*_IMAGES, full=(8, 6, 3, 3), grouped=(4, 3, 2, 3), depthwise=(6, 1, 3, 3), back=(6, 2, 3, 2), bias=(8,))
def convolutions(w, x):
    return (
        F.conv2d(x, w.full, w.bias, padding=1).relu(),
        F.conv2d(x, w.grouped, stride=(2, 1), padding=(0, 2), dilation=2, groups=2),
        F.conv2d(x, w.depthwise, stride=2, padding=1, groups=6),
        F.conv2d(x[0], w.full[..., :1, :1]),
        F.conv_transpose2d(x, w.back, w.bias[:4], stride=(2, 3), padding=1, output_padding=1, groups=2),
        F.conv1d(x[..., 0], w.full[..., 0], padding="same", dilation=2),
        F.conv3d(x[:, None], w.full[:2, None, :2], stride=(2, 1, 1)),
    )


@case(*_IMAGES, long=(5, 6, 41), each=(12, 1, 7, 7), patch=(8, 6, 2, 2), up=(6, 1, 4, 4), spread=(6, 3, 3, 2))
def unusual_convolutions(w, x):
    return (
        F.conv1d(x.flatten(2), w.long, stride=3, padding=20),
        F.conv2d(x, w.each, padding=3, groups=6).relu(),
        F.conv2d(x, w.patch, stride=2),
        F.conv2d(F.conv2d(x, w.patch), w.patch[..., :1, :1].transpose(0, 1), stride=2, padding=1),
        F.conv_transpose2d(x, w.up, stride=2, padding=1, groups=6),
        F.conv_transpose2d(x, w.spread, stride=(2, 1), padding=(3, 2), dilation=(3, 2)),
        F.conv2d(x.double(), w.patch.double()),
        *(F.conv2d(F.pad(x, (0, 1, 2, 1), value=fill), w.patch, stride=2, padding=1) for fill in (0, 1)),
        F.conv2d(F.pad(x, (0, 2, 0, 0)), w.patch[..., :1, :1]),
    )


@case([f32("n", 3, "h", 11)], *_IMAGES[1:], stem=(128, 3, 7, 7), wide=(8, 128, 2, 3), back=(128, 2, 4, 4))
def convolutions_of_few_and_many_channels(w, x):
    y = F.conv2d(x, w.stem, stride=2, padding=3)
    return (
        F.conv2d(F.pad(y, (0, 3, 2, 0)), w.wide, stride=(1, 3), dilation=(2, 1)),
        F.conv1d(y.flatten(2), w.wide[:, :, 0], stride=2, padding=5),
        F.conv_transpose2d(y, w.back, stride=2, padding=1),
        F.conv1d(x[..., 0], w.stem[:5, :, 0], padding=2),
    )


@case(*_IMAGES, halves=False)
def resampling(w, x):
    grid = x[:, :2].permute(0, 2, 3, 1) * 0.7
    return (
        *(F.interpolate(x, scale_factor=factor) for factor in (2, 1.5, 0.3)),
        *(F.interpolate(x, size=(7, 25), mode=mode) for mode in ("nearest-exact", "bilinear", "bicubic", "area")),
        F.interpolate(x[:, 0], scale_factor=2, mode="linear", align_corners=True),
        *(F.grid_sample(x, grid, padding_mode=mode, align_corners=False) for mode in ("zeros", "border", "reflection")),
        F.pixel_shuffle(x[:, :4], 2),
        F.grid_sample(x[:, None], x[:, :3].movedim(1, -1)[:, None] * 0.7, align_corners=True),
    )


@case(*_IMAGES, halves=False)
def pooling_and_edge_padding(w, x):
    return (
        *(F.max_pool2d(x, 3, 2, 1), F.max_pool2d(x, (9, 8), 1, dilation=1), F.max_pool1d(x[0, :, 0], 2, dilation=2)),
        *(
            F.avg_pool2d(x, 3, 2, 1),
            F.avg_pool2d(x.mT, (4, 1), padding=(1, 0), ceil_mode=True, count_include_pad=False),
        ),
        *(
            F.avg_pool3d(x[:, None], 2, divisor_override=3),
            F.avg_pool2d(x[..., :3, :3], 1280, ceil_mode=True),
            F.adaptive_avg_pool2d(x, 1),
            F.adaptive_avg_pool2d(x, (4, 7)),
        ),
        *(*F.max_pool2d(x.log(), 3, 2, 1, return_indices=True), F.max_pool1d(x[..., 0], 3, 2, ceil_mode=True)),
        *F.adaptive_max_pool2d(x, (4, 3), return_indices=True),
        *(F.pad(x, (3, 1, 2, 5), "reflect"), F.pad(x, (-1, 4, 2, 0), "replicate"), F.pad(x, (1, 2, 0, 0), "circular")),
    )


def _normalised_layers():
    model = nn.Sequential(
        nn.Linear(12, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(), nn.GroupNorm(4, 32), nn.Linear(32, 3)
    )
    model[1].running_mean.normal_()
    model[1].running_var.uniform_(0.5, 2)
    return model


CASES["normalised_layers"] = Case(_normalised_layers, [f32("n", 12)], {"n": 50}, [(1,), (50,)])
CASES["transformer"] = Case(
    Encoder,
    [spec("int64", "b", "s", values=(0, 999)), spec("int64", "b", "s", values=(0, 1))],
    {"b": 8, "s": 300},
    [(1, 1), (3, 37), (1, 128), (8, 300)],
)
