"""What lies around a network: branches on sizes, sizes from data, control flow and signals, for every back end."""

import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan
from torch.nn import functional as F

from aitbuild.formats.comparisons import DEFAULT_TOLERANCES
from tests.support.building import Function, build, spec
from tests.support.cases import Case, f32
from tests.support.running import assert_matches, eager, random_inputs

PIPELINES = {}
PATHS = {}  # how many each has


def pipeline(inputs, dims, sizes, paths=1, **weights):
    def register(function):
        def make():
            return Function(
                function, **{name: torch.randn(shape) / shape[-1] ** 0.5 for name, shape in weights.items()}
            )

        PIPELINES[function.__name__], PATHS[function.__name__] = Case(make, inputs, dims, list(sizes)), paths

    return register


def check_pipeline(name, folder, target, precision=None):
    torch.manual_seed(0)
    torch.compiler.reset()  # eager's `cond` goes through dynamo, which remembers this process's earlier tests
    case = PIPELINES[name]
    module, options = case.make(), {"max_loop_steps": None if target == "cpu" else 12}
    built = build(folder, module, case.inputs, case.dims, target, precision, as_one_file=True, options=options)
    assert built.plan.metadata["functions"][0]["paths"] == PATHS[name]
    with built.session() as session:
        for number, sizes in enumerate(case.sizes):
            inputs = random_inputs(case.inputs, dict(zip(case.dims, sizes, strict=True)))
            results = session.run(inputs, misaligned=number == 1, repeats=2)
            assert_matches(results, eager(module, inputs), DEFAULT_TOLERANCES[precision or "float32"], f"at {sizes}")


def every(count, least=1):
    return [(size,) for size in range(least, count + 1)]


def i64(*shape, values):
    return spec("int64", *shape, values=values)


IMAGES = [(1, 1), (1, 9), (2, 2), (8, 16), (16, 8), (7, 7), (19, 3), (20, 20)]


@pipeline([f32("h", "w")], {"h": 20, "w": 20}, IMAGES)
def conditions_about_strides(w, x):
    height, width = x.shape
    padded = F.pad(x, (0, -width % 8, 0, -height % 8))
    return x[..., ::2] + 1, (padded * 2)[:height, :width] + 1


@pipeline([f32(2, "n")], {"n": 9}, every(9), paths=2)
def a_slice_that_may_be_short(w, x):
    return x[..., :6] * 2


@pipeline([f32("n", 4)], {"n": 5}, every(5), paths=3, a=(4, 4))
def branches_on_the_batch(w, x):
    if x.shape[0] == 1:
        return torch.cat([x, x]) @ w.a
    return x.cos() if x.shape[0] % 2 else x[1:] @ w.a.T


@pipeline(
    [f32(1, 2, "h", "w")], {"h": {"min": 3, "max": 20}, "w": {"min": 3, "max": 20}}, [(3, 3), (4, 9), (20, 6)], paths=4
)
def pooling_that_rounds_up(w, x):
    return F.max_pool2d(x, 3, 2, ceil_mode=True), F.avg_pool2d(x, 2, 2, 1, ceil_mode=True)


@pipeline([f32(1, 1, "n")], {"n": {"min": 40, "max": 200}}, [(40,), (55,), (56,), (200,)], filters=(3, 1, 40))
def one_frame_at_the_least_size(w, x):
    return F.conv1d(x, w.filters, stride=16).transpose(1, 2).softmax(-1)


@pipeline(
    [f32(1, 2, "h", "w")],
    {"h": {"min": 4, "max": 90}, "w": {"min": 4, "max": 90}},
    [(4, 4), (5, 90), (64, 24), (33, 32)],
)
def letterbox(w, x):
    height, width = x.shape[2:]
    longest = torch.sym_max(height, width)
    size = round(height * 32 / longest), round(width * 32 / longest)
    resized = F.interpolate(x, size, mode="bilinear", antialias=True)
    return F.pad(resized, (0, 32 - size[1], 0, 32 - size[0])), F.interpolate(x, scale_factor=0.7, mode="bilinear")


@pipeline([f32("n", 4)], {"n": {"min": 0, "max": 4}}, every(4, least=0), a=(4, 3))
def empty_batches(w, x):
    return F.layer_norm(x @ w.a, [3]).softmax(-1), x.sum(0), torch.cat([x, w.a.T])


@pipeline(
    [f32("n", 4), i64(values=(-3, 2)), i64("n", values=(1, 9))],
    {"n": {"min": 3, "max": 9}},
    every(9, least=3),
    table=(7, 4),
)
def positions_from_data(w, x, place, numbers):
    start = place.item()
    changed = x.clone()
    changed[start] = w.table[place]
    if torch.__version__ >= "2.13":  # 2.11 cannot trace it
        changed[start:] *= 2
    changed[..., place] = w.table[None, place, 1:2]
    return changed, x[start : start + 2], x[:start].sum(0), x.narrow(0, place.abs() // 2, 2), 12 % numbers


@pipeline([f32("n", 4), spec("uint8", "n", 8, values=(0, 60))], {"n": 5}, every(5))
def bits(w, x, data):
    same = x.view(torch.int32)
    return (
        same,
        (same & 0x7FFFFFFF).view(torch.float32),
        x.view(torch.uint8),
        data.view(torch.int32),
        data.view(torch.float16).float(),
    )


@pipeline([f32("n", 4)], {"n": 12}, every(12), a=(4, 3))
def masks(w, x):
    keep = x[:, 0] > 0
    rows, others = x[keep], x[x[:, 1] > 0.5]
    joined = torch.cat([rows @ w.a, others[:, :3], w.a])
    return (
        *(x.nonzero()[1:], torch.nonzero(x > 0), x[x > 1], x.masked_select(keep[:, None]), x.T[:, keep]),
        *(rows.softmax(0), rows.sum(0), rows.T @ rows, rows.cumsum(0).flip(0), rows[rows[:, 2] < 0] + 1),
        *(joined, joined.mean(0), joined.argmax(0), joined.flatten()[::2], rows[:, 1].sort(descending=True)[0][:3]),
    )


@pipeline([f32("n", 2, 5, 5), f32("n", 8)], {"n": 7}, every(7), filters=(3, 2, 3, 3))
def networks_on_what_is_selected(w, images, x):
    keep = x[:, 0] > -0.5
    tokens = x[keep][None]
    totals = torch.zeros(3, 8).index_add(0, (x[keep, 1] > 0).long(), tokens[0])
    return F.conv2d(images[keep], w.filters, padding=1), F.scaled_dot_product_attention(tokens, tokens, tokens), totals


@pipeline([i64("n", 2, values=(0, 5)), i64(values=(0, 6))], {"n": 9}, every(9))
def counts(w, x, count):
    length = count.item()
    torch._check(length >= 0)
    torch._check(length <= 6)
    values, inverse, repeats = torch.unique(x, return_inverse=True, return_counts=True)
    runs = torch.unique_consecutive(x[:, 0], return_counts=True)
    return values, inverse, repeats, *runs, torch.arange(length) * 2, torch.ones(2, length), *torch.where(x > 3)


@pipeline([f32("n", 4), i64(values=(0, 7))], {"n": 6}, every(6), a=(4, 4))
def branches_on_data(w, x, row):
    def in_range(x, row):
        return x @ w.a + w.a.index_select(0, row[None]) + 8 // (4 - row)

    def otherwise(x, row):
        return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    shorter = torch.cond(x[0, 0] > 0, lambda x: x * 2, lambda x: x.sum(0, keepdim=True).repeat(2, 1), (x,))
    return torch.cond(row < 4, in_range, otherwise, (x, row)), shorter


@pipeline([f32("n", 4), i64(values=(0, 7))], {"n": 30}, every(8), table=(4, 4))
def python_branches_on_values(w, x, row):
    x = x / float(len(x)) + int(x.shape[0] * 0.3)
    assert row >= 0
    if row < 4:
        x = x + w.table[row]
    rows = x[x[:, 0] > 1]
    if len(rows) == 0:
        return x[:0], x.sum(0)
    return rows * 2, rows.amax(0)


@pipeline([f32("n"), f32()], {"n": 6}, every(6) * 3)
def selections_that_may_be_empty(w, x, least):
    v = x[x > least]
    pairs = torch.stack([v, v * 2], 1)
    always = (
        *(v.roll(2), pairs.roll(-1), pairs.logsumexp(0), pairs.logsumexp(-1, True), v.diff(), *pairs.cummax(0)),
        *(
            torch.cdist(pairs, pairs[:1] + 1),
            torch.searchsorted(v.sort()[0], x + 0.3),
            torch.linspace(-1, 1, v.shape[0]),
        ),
    )
    if len(v) == 0:
        return *always, x[0], x * (2 if torch.equal(x, x.flip(0)) else 3)
    v[v.argmin()[None]] = 0
    return *always, v[0] + v[-1], x * v[v.argmax()]


@pipeline([f32("n")], {"n": 9}, every(9))
def tables_as_long_as_a_dim(w, x):
    n = x.shape[0]
    return (
        *(torch.linspace(-1, 1, n), torch.linspace(0, n - 1, 5), torch.logspace(0, 2, n, 2), F.one_hot(x.argmax(), n)),
        *(torch.hann_window(n), torch.hamming_window(n, False), torch.blackman_window(n, periodic=False) + x),
        *(torch.fft.rfftfreq(n, 1 / 16000), torch.fft.fftfreq(n)),
    )


@pipeline([f32("n", 4), i64(values=(0, 4))], {"n": 6}, every(6), a=(4, 4))
def loops(w, x, steps):
    def step(number, value):
        return number + 1, (value @ w.a).tanh() + w.a.index_select(0, number[None])

    def mix(carried, row):
        following = (carried @ w.a + row).tanh()
        return following, following * 2

    number, value = torch.while_loop(lambda number, _: number < steps, step, (torch.tensor(0), x))
    return number, value, *scan(mix, torch.zeros(4), x), map_rows(lambda row, a: row @ a, x, w.a)


@pipeline([f32("n", 3, 8)], {"n": 3}, every(3), angles=(3, 4), a=(4, 4), b=(4, 4))
def complex_numbers(w, x):
    z = torch.view_as_complex(x.unflatten(-1, (4, 2)))
    turned = z * torch.polar(torch.ones(3, 4), w.angles)
    mixed = torch.cat([turned.conj() / (z + 2j), z.exp()], 1) @ torch.complex(w.a, w.b)
    return (
        torch.view_as_real(mixed.sum(1)),
        turned.abs(),
        turned.angle(),
        (z.conj() - 1).imag,
        torch.where(z.real > 0, z, 1j).real,
    )


@pipeline([f32(2, "n"), f32(1, 1200), f32(131, 6)], {"n": {"min": 2, "max": 40}}, [(2,), (7,), (40,)])
def fourier_transforms(w, x, long, prime):
    spectra = torch.fft.rfft(x), torch.fft.fft(long, norm="ortho"), torch.fft.ifft2(prime), torch.fft.rfft2(prime)
    return *map(torch.view_as_real, spectra), torch.fft.irfft(spectra[0], x.shape[1]), torch.fft.irfft2(spectra[3])


@pipeline([f32(2, "n")], {"n": {"min": 600, "max": 1500}}, [(600,), (777,), (1500,)])
def spectrograms(w, x):
    short, long = torch.hann_window(48), torch.hann_window(640)
    quiet = torch.stft(x, 64, 12, 48, short, return_complex=True) * 0.5
    spectrum = torch.stft(x, 640, 160, window=long, normalized=True, return_complex=True)
    return (
        torch.istft(quiet, 64, 12, 48, short, length=x.shape[1]),
        spectrum.abs(),
        torch.istft(spectrum, 640, 160, window=long),
    )


@pipeline([f32("n", 4)], {"n": 3}, every(3), a=(4, 4))
def what_depends_on_weights_alone(w, x):
    square = w.a @ w.a.T + torch.eye(4)
    return x @ torch.linalg.inv(square) + torch.linalg.eigvalsh(square), x * torch.special.bessel_j0(w.a[0])
