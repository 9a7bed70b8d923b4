"""Matrices that data chooses, spectrograms and sampling, on any back end."""

import numpy as np
import torch
import transformers.integrations.moe  # noqa: F401  # which registers its operator
from torch.nn import functional as F

from aitbuild.frontend.lowering import tokens
from tests.support.building import Function, build, spec
from tests.support.running import assert_matches, eager, random_inputs

EXPERTS = 6


def _experts(w, x, chosen):
    order = chosen.argsort(stable=True)
    ends = torch.histc(chosen.float(), EXPERTS, 0, EXPERTS - 1).cumsum(0, dtype=torch.int32)
    grouped = torch.ops.transformers.grouped_mm_fallback(x[order], w.experts.transpose(1, 2), ends)
    return grouped, (w.experts[chosen - EXPERTS] @ x[..., None])[..., 0]


def check_experts(folder, target, precision):
    """Exactly, on small integers; with one row, with experts that get none, and with tiles of several rows."""
    module = Function(_experts, experts=torch.randint(-2, 3, (EXPERTS, 200, 40)).float())
    inputs = [spec("float32", "n", 40), spec("int64", "n", values=(0, EXPERTS - 1))]
    built = build(folder, module, inputs, {"n": 80}, target, precision, as_one_file=True)
    assert built.plan.metadata["workspace_bytes"] < 80 * 200 * 40, "the weights of each row's expert are copied"
    with built.session() as session:
        for count, most in ((1, 5), (5, 5), (37, 5), (29, 1)):
            x, chosen = random_inputs(inputs, {"n": count}, integers=True)
            given = [x, chosen.clamp(min=5 - most)]
            assert_matches(session.run(given), eager(module, given), 0, f"with {count} rows")


def _attend(w, query, slots):
    return F.scaled_dot_product_attention(query, w.keys[slots], w.values[slots], enable_gqa=True)


def check_chosen_caches(folder, target, precision, queries):
    module = Function(_attend, keys=torch.randn(5, 2, 150, 16), values=torch.randn(5, 2, 150, 16))
    inputs = [spec("float32", "n", 4, queries, 16), spec("int64", "n", values=(-5, 4))]
    built = build(folder, module, inputs, {"n": 4}, target, precision, as_one_file=True)
    assert built.plan.metadata["workspace_bytes"] < 4 * 2 * 150 * 16 * 2 * 2, "each row's keys and values are copied"
    with built.session() as session:
        for given in (random_inputs(inputs, {"n": count}) for count in (1, 3)):
            assert_matches(session.run(given), eager(module, given), 1e-2 if precision else 1e-4)


def check_sampling(folder, target):
    """Against the definition, which sorts. Logits have ties, and some are minus infinity or NaN."""
    inputs = [spec("float32", "n", 2500), spec("float32", "n", 3), spec("int64", "n", 1)]
    module = Function(lambda w, *given: tokens.OPERATOR(*given))
    settings = [(t, k, p) for t in (0, 0.3, 2) for k, p in ((0, 0), (1, 1), (40, 0), (0, 0.6), (40, 0.6), (3000, 0.02))]
    random = np.random.default_rng(0)
    logits = torch.tensor(random.normal(size=(len(settings), 2500)) * 2).float()
    logits[::2] = logits[::2].mul(4).round() / 4
    logits[:, 5:900:3], logits[:, 0] = -torch.inf, torch.nan
    with build(folder, module, inputs, {"n": 18}, target, as_one_file=True).session() as session:
        for _ in range(1 if "emulated" in str(target) else 30):
            given = [logits, torch.tensor(settings), torch.tensor(random.integers(-(2**63), 2**63, (len(settings), 1)))]
            assert_matches(session.run(given), eager(module, given), 0)


def _spectra(w, x):
    window = torch.hann_window(20)
    power = torch.stft(x, 32, 8, 20, window, return_complex=True)[..., :-1].abs() ** 2
    whole = torch.stft(x[0], 15, window=w.window, center=False, normalized=True, onesided=False, return_complex=True)
    return power, torch.view_as_real(whole), whole.transpose(0, 1).imag


def check_spectrograms(folder, target, precision):
    module, inputs = Function(_spectra, window=torch.rand(15)), [spec("float32", 2, "n")]
    with build(
        folder, module, inputs, {"n": {"min": 64, "max": 300}}, target, precision, as_one_file=True
    ).session() as session:
        for given in (random_inputs(inputs, {"n": count}) for count in (64, 131)):
            assert_matches(session.run(given), eager(module, given), 1e-3 if precision else 1e-5)
