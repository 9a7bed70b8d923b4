"""Products of small integers, which every kernel for quantised weights and for few rows must get exactly."""

import torch
from torch import nn
from torch.nn import functional

from tests.support.building import build, spec
from tests.support.few_rows import for_any_weights

FP8 = torch.float8_e4m3fn
# The format, the group, whether it has zeros, and the type of the scales.
CODINGS = [
    ("int8", 0, False, torch.float32),
    ("int4", 32, False, torch.bfloat16),
    ("fp8", 0, False, torch.float32),
    ("int4", 24, True, torch.float16),
    ("int8", 64, True, torch.float32),
    ("int8", 0, True, torch.float32),
    ("fp8", 128, False, torch.float32),
    ("int4", 0, False, torch.float32),
]
# Depths and counts of columns that are just off a group, a step and a tile.
SHAPES = [(136, 33), (264, 17), (72, 65), (33, 31), (520, 15)]
ROWS = (1, 2, 3, 9, 17, 70)


class Coded(nn.Module):
    """A layer as a model's own code would dequantise it. Its scales are powers of two."""

    def __init__(self, depth, columns, kind, group, has_zeros, scale_type):
        super().__init__()
        self.size = group or depth
        groups, half = -(-depth // self.size), 8 if kind == "int4" else 128
        codes = torch.randint(-half, half, (columns, depth))
        self.register_buffer("codes", (codes / 8).to(FP8) if kind == "fp8" else codes.to(torch.int8))
        self.register_buffer("scales", (2.0 ** torch.randint(-1, 2, (columns, groups))).to(scale_type))
        self.register_buffer("zeros", torch.randint(-half, half, (columns, groups)).to(torch.int8) * has_zeros)
        self.register_buffer("bias", torch.randint(-3, 4, (columns,)).float())
        self.name = kind + (f"/{group or -(-depth // 32) * 32}" if group or has_zeros else "") + "+zeros" * has_zeros

    def weights(self):
        zeros, scales = (x.repeat_interleave(self.size, 1)[:, : self.codes.shape[1]] for x in (self.zeros, self.scales))
        return (self.codes.float() - zeros.float()) * scales.float()

    def forward(self, x):
        return functional.linear(x, self.weights(), self.bias)


class SideBySide(nn.Module):
    """Each layer has an input of its own, and so a kernel of its own."""

    def __init__(self, layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, *inputs):
        return [layer(x) for layer, x in zip(self.layers, inputs, strict=True)]


def check_exact(folder, target, precision, activations=None, codings=CODINGS, shapes=SHAPES, rows=ROWS):
    """The codings take the shapes in turn. Returns the build."""
    torch.manual_seed(0)
    codings = [x for x in codings if not activations or (x[0] == "fp8") == (activations == "fp8")]
    sizes = [shapes[number % len(shapes)] for number in range(len(codings))]
    module = SideBySide(Coded(*size, *coding) for size, coding in zip(sizes, codings, strict=True))
    options = {"quantize": {"weights": activations, "activations": activations}} if activations else {}
    inputs, dims = [spec("float32", "n", depth) for depth, _ in sizes], {"n": max(rows)}
    with for_any_weights():
        built = build(folder, module, inputs, dims, target, precision, as_one_file="+" not in target, options=options)
    assert built.plan.metadata["weight_bytes"] < sum(_bytes_of(layer) for layer in module.layers)
    with built.session() as session:
        for count in rows:
            values = [rows_of_integers(count, depth, activations) for depth, _ in sizes]
            for layer, x, result in zip(module.layers, values, session.run(values, repeats=2), strict=True):
                exact = (x.double() @ layer.weights().double().T + layer.bias).float()
                assert torch.equal(result, exact), f"{layer.name} with {count} rows"
    return built


def rows_of_integers(count, depth, activations):
    """With rounded activations, each row's largest element is the largest code, which makes its scale 1."""
    x = torch.randint(-2, 3, (count, depth)).float()
    if activations == "int8":
        x[:, ::5] = torch.randint(0, 2, x[:, ::5].shape) * 254.0 - 127  # pairs of these would saturate 16 bits
        x[:, 1] = x[:, 0]
    elif activations == "fp8":
        x *= 64 * (torch.rand(x.shape) < 0.1)  # sm_90 sums fp8 products to about 13 bits
        x[:, 0] = 448
    return x


def _bytes_of(layer):
    """As codes, with the most padding that any target adds."""
    columns, depth = (-(-size // unit) * unit for size, unit in zip(layer.codes.shape, (64, 32), strict=True))
    return columns * (depth // (2 if "int4" in layer.name else 1) + 5 * -(-depth // layer.size) + 4) + 1024
