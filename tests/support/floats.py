"""float32 on tensor cores: its error against float64, and its infinities and NaNs."""

import itertools

import torch
from torch.nn import functional as F

from tests.support.building import Function, build, spec

PEERS_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def error_of(result, exact):
    return float((result.double().cpu() - exact).norm() / exact.norm())


def _products(w, x, image, heads):
    matmuls = (x[:, : weight.shape[1]] @ weight.T for weight in (w.shallow, w.short, w.deep))
    return *matmuls, F.conv2d(image, w.filters, padding=1), F.scaled_dot_product_attention(*heads)


def _peers_products(w, x, image, heads):
    """All in matmuls, since on a GPU PyTorch's own convolution and attention use TF32."""
    matmuls = (x[:, : weight.shape[1]] @ weight.T for weight in (w.shallow, w.short, w.deep))
    convolved = (w.filters.flatten(1) @ F.unfold(image, 3, padding=1)).unflatten(2, image.shape[2:])
    query, key, value = heads
    return *matmuls, convolved, (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1) @ value


def _errors(folder, target, precision, size, depth):
    """For each draw and product: ours, PyTorch's in float32, and the share of ours that only scales the result."""
    torch.manual_seed(0)
    shapes = {"shallow": (size, 8), "short": (size, 64), "deep": (size, depth), "filters": (size, 32, 3, 3)}
    module = Function(_products, **{name: torch.randn(shape) for name, shape in shapes.items()})
    inputs = [spec("float32", size, depth), spec("float32", 1, 32, 8, size // 8), spec("float32", 3, 1, 2, size, 40)]
    built = build(folder, module, inputs, None, target, precision, as_one_file=True)
    with built.session() as session:
        for draw in (torch.randn, torch.rand):
            values = [draw(x["shape"]) for x in inputs]
            ours = session.run(values)
            exact = _peers_products(module.double().weights, *(x.double() for x in values))
            peers = _peers_products(module.float().to(PEERS_DEVICE).weights, *(x.to(PEERS_DEVICE) for x in values))
            module.cpu()
            for own, peer, wanted in zip(ours, peers, exact, strict=True):
                bias = float(((own - wanted) * wanted).sum() / wanted.square().sum())
                yield error_of(own, wanted), error_of(peer, wanted), bias


def check_float32_accuracy(folder, target, size, depth):
    errors = list(_errors(folder, target, None, size, depth))
    assert all(ours <= 2 * peers for ours, peers, _ in errors), errors


def check_tf32_accuracy(folder, target, size, depth):
    """Operands are rounded. To truncate them would shrink every result by 7e-4."""
    errors = list(_errors(folder, target, "tf32", size, depth))
    assert all(ours < 6e-4 and abs(bias) < 1e-4 for ours, _, bias in errors), errors
    assert sum(ours > 1e-5 for ours, _, _ in errors) == 8, errors  # the shallow matmul is on the ordinary cores


def check_special_values(folder, target, precision=None):
    """Small integers have no low part, and zero times infinity must not come of that."""
    inputs = [spec("float32", 40, 96), spec("float32", 96, 40)]
    built = build(folder, Function(lambda _, a, b: a @ b), inputs, None, target, precision, as_one_file=True)
    nan_in_low_bits = torch.tensor(0x7F800001, dtype=torch.int32).view(torch.float32)
    specials = {"inf": torch.inf, "-inf": -torch.inf, "NaN": torch.nan, "a NaN in the low bits": nan_in_low_bits}
    # With tf32 anything larger rounds to infinity, as it does in cuBLAS.
    specials["the largest float"] = (2 - 2**-10) * 2.0**127 if precision else torch.finfo().max
    draws = {
        "integers": lambda shape: torch.randint(-1, 2, shape) / 4,
        "fractions": lambda shape: torch.rand(shape) - 0.5,
    }
    torch.manual_seed(0)
    differing = []
    with built.session() as session:
        for (name, value), (among, draw) in itertools.product(specials.items(), draws.items()):
            a, b = (draw(x["shape"]) for x in inputs)
            a[3, 7], b[50, 5] = value, value
            [result], expected = session.run([a, b]), (a[:, :, None].double() * b).sum(1)
            if not all(
                torch.equal(test(result), test(expected)) for test in (torch.isnan, torch.isposinf, torch.isneginf)
            ):
                differing.append(f"{name} among {among}")
                continue
            is_finite = expected.isfinite()
            assert error_of(result[is_finite], expected[is_finite]) < (2e-3 if precision else 1e-6), (name, among)
    assert not differing
